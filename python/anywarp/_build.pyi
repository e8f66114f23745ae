platform: str
version: str
