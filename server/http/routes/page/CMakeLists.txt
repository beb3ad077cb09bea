target_include_directories(aotiserve_routes PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# The program carries the page, which so needs no folder and no network.
foreach(file page.css page.html page.js)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${file}.inc CONTENT "R\"page(@text@)page\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
