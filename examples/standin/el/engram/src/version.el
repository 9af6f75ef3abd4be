let version = "1.0"
