"""What the tests and the demo run on: programs, a model, an S3 server, images and a cluster.

See docs/contributing.md.
"""
