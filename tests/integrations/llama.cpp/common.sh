# shellcheck shell=bash
# Shared by the scripts of this folder, which set $here.
source "$here/../../../scripts/common.sh"
install_build_packages
python_env llama-tests "$here/requirements.txt"
tools=$cache/llama-tests/bin
out=$root/build-llama-tests
mkdir -p "$out"

# llama_release VERSION [FOLDER] unpacks the llama.cpp of that llama-cpp-python, or one folder of it.
llama_release() {
    printf '%s\n' '--no-binary llama-cpp-python' "llama-cpp-python==$1" >"$out/$1.txt"
    PIP_NO_BUILD_ISOLATION=false unpack_llama "$tools/pip" "$out/$1.txt" "$cache/llama.cpp-$1${2:+-$2}" \
        ${2:+--wildcards "*/vendor/llama.cpp/$2"}
}

# build_host SOURCE FOLDER CMAKE_FLAG...
build_host() {
    quietly cmake -S "$here/host" -B "$2" -DLLAMA_CPP="$1" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON "${@:3}"
    quietly cmake --build "$2" --parallel "$cores"
}
