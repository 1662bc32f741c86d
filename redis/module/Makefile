OUT ?= .
CFLAGS ?= -O2
# Fused multiply-adds would round differently from the Python interpreter.
override CFLAGS += -std=gnu2x -Wall -Wextra -ffp-contract=off -fvisibility=hidden
INTERPRETER = cache.c policy.c

all: $(OUT)/harvest.so $(OUT)/harvest-vectors

$(OUT)/harvest.so: module.c log.c siphash.c $(INTERPRETER) $(wildcard *.h)
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $(filter %.c,$^) -lm

$(OUT)/harvest-vectors: vectors.c $(INTERPRETER) $(wildcard *.h)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -lm
