# The compiler on Windows: Zig's Clang, which pip fetches. MSVC lacks the kernels' vector extensions.
execute_process(
    COMMAND ${Python_EXECUTABLE} -X utf8 -c "import ziglang; print(ziglang.__path__[0])"
    OUTPUT_VARIABLE zig_folder
    OUTPUT_STRIP_TRAILING_WHITESPACE
    ENCODING UTF-8
    COMMAND_ERROR_IS_FATAL ANY
)
cmake_path(SET zig NORMALIZE "${zig_folder}/zig.exe")

# Without a target, Zig would use every instruction that this machine has. It builds its C++ library
# once for each way of optimising and stripping, so CMake's own trials get those options too.
set(CMAKE_CXX_COMPILER ${zig} c++ -target x86_64-windows-gnu -O2 -s)
set(CMAKE_RC_COMPILER ${zig}) # CMake asks for one, though there are no resources to compile
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF) # Zig's linker refuses --dependency-file
