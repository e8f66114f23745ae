# Run at every build: writes the checkout's commit to OUTPUT, for result files.

execute_process(COMMAND git rev-parse --short=12 HEAD WORKING_DIRECTORY "${ROOT}" OUTPUT_VARIABLE commit
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET RESULT_VARIABLE failed)
execute_process(COMMAND git status --porcelain -- . ":!bench/results" ":!docs" ":!*.md" WORKING_DIRECTORY "${ROOT}"
                OUTPUT_VARIABLE changes ERROR_QUIET)
if(failed)
  set(commit unknown)
elseif(changes)
  string(APPEND commit "-modified")
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "namespace anywarp::bench {\nconst char* commit() { return \"${commit}\"; }\n}\n")
