#include <nibfold/nibfold.h>

#include <cstring>

int main() {
    nbf_error error = NBF_INIT(nbf_error);
    nbf_model *model = nullptr;
    const bool refused = nbf_model_open("absent", nullptr, &model, &error) == NBF_IO;
    return refused && std::strstr(error.message, "absent") && *nbf_version() ? 0 : 1;
}
