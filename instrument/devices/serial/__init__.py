"""Both ends of the serial aperture protocol, which docs/protocol.md specifies."""
