cmake_minimum_required(VERSION 3.19...3.31)
project(eigenstream LANGUAGES C)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
python_add_library(_native MODULE WITH_SOABI USE_SABI 3.11 module.c portable.c)
set_target_properties(_native PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
# A tile needs fused multiply-adds, and the loops read the same memory as vectors and as numbers.
# A choice between two values is vectorised only if neither can trap.
target_compile_options(_native PRIVATE -ffp-contract=fast -fno-math-errno -fno-strict-aliasing
                                       -fno-trapping-math)

# Only these files use more than the base instruction set, and the module asks before it calls one.
include(CheckSourceCompiles)
check_source_compiles(C "int main(void) { return __builtin_cpu_supports(\"avx512vnni\"); }" X86)
if(X86 AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(AVX2 -mavx2 -mfma)
  set(AVX512 ${AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  set_source_files_properties(avx2.c PROPERTIES COMPILE_OPTIONS "${AVX2}")
  set_source_files_properties(avx512.c PROPERTIES COMPILE_OPTIONS "${AVX512}")
  set_source_files_properties(avx512_vnni.c PROPERTIES COMPILE_OPTIONS "${AVX512};-mavx512vnni")
  target_sources(_native PRIVATE avx2.c avx512.c avx512_vnni.c)
  target_compile_definitions(_native PRIVATE X86_KERNELS)
endif()

if(SKBUILD_STATE STREQUAL "editable")
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                        "${CMAKE_CURRENT_SOURCE_DIR}/../src/eigenstream/products")
endif()
install(TARGETS _native DESTINATION eigenstream/products)
