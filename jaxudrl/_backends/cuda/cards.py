from typing import Any


def is_card(device: Any) -> bool:
    return device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
