"""Results beside published figures, fp32 and the committed hashes."""
