# Builds the MPI example where MPI is installed, and runs two ranks of it under Open MPI.
if(CMAKE_CROSSCOMPILING OR CMAKE_C_FLAGS MATCHES "-fsanitize")
    return()
endif()
find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND OR NOT MPIEXEC_EXECUTABLE)
    message(STATUS "nibfold: MPI was not found, so shard_mpi is not built")
    return()
endif()

nibfold_executable(shard_mpi ${PROJECT_SOURCE_DIR}/examples/shard_mpi.c)
target_link_libraries(shard_mpi PRIVATE MPI::MPI_C)

# The settings are in the environment, where another MPI ignores them. They allow root and more
# ranks than cores, and keep messages in shared memory, without the ptrace that containers deny.
add_test(NAME shard_mpi
         COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:shard_mpi>)
set(open_mpi_settings
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_plm_rsh_agent=false
    OMPI_MCA_oob_tcp_if_include=127.0.0.1/8 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    OMPI_MCA_btl_vader_single_copy_mechanism=none)
set_tests_properties(shard_mpi PROPERTIES ENVIRONMENT "${open_mpi_settings}" TIMEOUT 120)
