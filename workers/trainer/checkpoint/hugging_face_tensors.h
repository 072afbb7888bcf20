#pragma once

#include <span>
#include <vector>

#include "libs/plan/decoder.h"
#include "workers/trainer/checkpoint/safetensors.h"

namespace stoker::trainer {

// The tensors as Transformers names and shapes them, each at its place in our flat weights once
// those are in its order.
std::vector<plan::Parameter> HuggingFaceTensors(const plan::Decoder& decoder);

// Writes them as a safetensors file. It holds one of the blocks' matrices at a time, in `scratch`
// if that is large enough.
absl::Status WriteHuggingFaceTensors(const File& file, const plan::Decoder& decoder,
                                     FlatReader weights, std::span<float> scratch);

// Its GPT-2 keeps the blocks' matrices as [in, out]. This transposes them back in place.
void FromHuggingFaceOrder(const plan::Decoder& decoder, std::span<float> weights);

}  // namespace stoker::trainer
