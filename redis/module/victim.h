/* Names the next key to evict: the policy's choice, unless that key is in constant use. */
#pragma once

#include "choice.h"

/* Seeds the random numbers for the policy's samples. */
void victim_seed(uint64_t seed);

/* Fills in `choice`. Returns false if the policy was overruled. The cache must not be empty. */
bool victim_choose(Cache *cache, Choice *choice);
