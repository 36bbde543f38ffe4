"""Chooses what runs in int8, and with which numbers."""
