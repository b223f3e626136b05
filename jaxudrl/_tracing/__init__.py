"""Traced programs: their identity, the target that they are traced for, and the survey of a grid."""
