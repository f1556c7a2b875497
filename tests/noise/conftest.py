from tests.engines import assert_same, read, source, stream_text, text_file  # noqa: F401
