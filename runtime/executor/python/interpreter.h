// The user's Python, which runs steps and exports.
#pragma once

#include <string>
#include <vector>

#include "config/manifest.h"

namespace aotiserve {

std::string ChoosePython(const ServerConfig& server);

// `variables`, each as NAME=VALUE, and those that undo what a launcher has set for the server.
std::vector<std::string> PythonEnvironment(std::vector<std::string> variables);

// For the end of an error.
std::string NamePython(const std::string& python);

}  // namespace aotiserve
