set(generated ${CMAKE_CURRENT_BINARY_DIR}/_dual_descent.cpp)
add_custom_command(
  OUTPUT ${generated}
  COMMAND Python::Interpreter -m cython --cplus ${CMAKE_CURRENT_SOURCE_DIR}/_dual_descent.pyx -o ${generated}
  DEPENDS _dual_descent.pyx
  VERBATIM)
Python_add_library(_dual_descent MODULE WITH_SOABI ${generated})
install(TARGETS _dual_descent DESTINATION handrot/sliding)
