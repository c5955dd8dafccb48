"""# forwarded"""
