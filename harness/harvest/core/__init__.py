"""This package holds what every subject needs: errors, estimates, files, threads and compiling."""
