"""Models of servers learned from a log, and the compiled replay of a balancer over them."""
