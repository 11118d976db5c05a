"""The one reader of files, for uploads and for prediction bodies: bytes in, tidy text cells out."""
