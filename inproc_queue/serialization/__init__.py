"""The parts of `codec.Codec` and `signature.Signature`. Most are imported only when a value is not plain JSON."""
