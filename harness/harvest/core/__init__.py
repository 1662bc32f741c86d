"""What every subject needs: errors, estimates, files, threads and compiling."""
