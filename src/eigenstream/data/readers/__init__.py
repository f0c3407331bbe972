"""The readers that formats share: of plain bytes, chunks, sparse parts and Arrow batches."""
