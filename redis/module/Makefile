OUT ?= .
CFLAGS ?= -O3 -flto
# Fused multiply-adds would round differently from the Python interpreter.
override CFLAGS += -std=gnu11 -Wall -Wextra -ffp-contract=off -fno-trapping-math -fvisibility=hidden
INTERPRETER = cache.c choice.c files.c index.c json.c memory.c policy.c reuse.c

all: $(OUT)/harvest.so $(OUT)/harvest-vectors

$(OUT)/harvest.so: $(filter-out vectors.c,$(wildcard *.c)) $(wildcard *.h)
	$(CC) $(CFLAGS) -shared -fPIC -pthread -o $@ $(filter %.c,$^) -lm

$(OUT)/harvest-vectors: vectors.c $(INTERPRETER) $(wildcard *.h)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -lm
