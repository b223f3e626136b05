from jaxudrl.cli import main

raise SystemExit(main())
