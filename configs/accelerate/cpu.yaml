# Two CPU processes on loopback, to try a distributed run. Under MULTI_CPU the launcher would start only one.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: "no"
num_machines: 1
num_processes: 2
main_process_ip: 127.0.0.1
main_process_port: 29500
