// Describes a model's plan to people and to programs.
#pragma once

#include <string>

#include "runtime/model/plan.h"

namespace aotiserve {

// Tables of the inputs, outputs and dims, with the source of each fact.
std::string ReportAsText(const Plan& plan);

// The same facts. docs/cli.md has the format.
std::string ReportAsJson(const Plan& plan);

}  // namespace aotiserve
