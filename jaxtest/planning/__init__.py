"""Practical questions: is this sample unusual, and how many samples are needed?"""
