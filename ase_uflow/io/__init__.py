"""Readers and writers of structure files, tables and formula lists."""
