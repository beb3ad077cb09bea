// Describes a model's plan to people and to programs.
#pragma once

#include <string>

#include "runtime/model/plan.h"

namespace aotiserve {

// One line: where it runs, and whether its requests are merged and why.
std::string Summarize(const Plan& plan);

// Tables of the inputs, outputs and dims, with the source of each fact.
std::string ReportAsText(const Plan& plan);

// The same facts. docs/cli.md has the format.
std::string ReportAsJson(const Plan& plan);

}  // namespace aotiserve
