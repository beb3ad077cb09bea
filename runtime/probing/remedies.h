// What a model's owner can do so that more requests merge. Each remedy is a sentence, and then
// lines that work when pasted. One that does not apply is empty.
#pragma once

#include <string>

#include "runtime/package/wrapper_source.h"
#include "runtime/signature/signature.h"

namespace aotiserve {

std::string AskForSample(const Signature& signature);
std::string AskForEvalMode();
std::string AskForDynamicBatch();
std::string AskForRowsInInput();
std::string AskToDropOutput();
// For inputs that look like ids and their offsets.
std::string AskForOffsets(const Signature& signature);
// For inputs whose lengths keep requests apart.
std::string AskForPads(const Signature& signature, const WrapperFacts& wrapper);

}  // namespace aotiserve
