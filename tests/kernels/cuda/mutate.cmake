# cmake -DFROM=FILE -DTO=FILE -DOLD=TEXT -DNEW=TEXT -P mutate.cmake
# Copies a source with one piece of text replaced. OLD is a regular expression.

file(READ ${FROM} source)
string(REGEX MATCH "${OLD}" found "${source}")
if(NOT found)
  message(FATAL_ERROR "${FROM} no longer has `${OLD}`; give its mutant another line to break")
endif()
string(REGEX REPLACE "${OLD}" "${NEW}" source "${source}")
# A copy of another file, from an earlier build, would be included in place of the real one.
cmake_path(GET TO PARENT_PATH folder)
file(REMOVE_RECURSE ${folder})
file(WRITE ${TO} "${source}")
