#pragma once

#include "tests/simulation/sim_redis.h"

namespace stoker::sim {

// What must hold of every commit, judged from Redis's contents alone.
void CheckCommit(World& world, const RedisData& before, const RedisData& after);

}  // namespace stoker::sim
