//! `ucxide perftest` on GPU memory.

mod perftest_pair;

use perftest_pair::run_briefly;

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn messages_arrive_whole_between_host_and_gpu_memory() {
    for memory in ["cuda", "host,cuda", "cuda,heap", "cuda-managed,cuda-pinned"] {
        run_briefly("all", &format!("-t tag_bw -s 300001 -O 4 -V -m {memory}"));
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn gpu_messages_arrive_whole_without_ipc_and_over_tcp() {
    for transports in ["sm,cuda_copy", "tcp,cuda_copy"] {
        run_briefly(transports, "-t tag_bw -s 300001 -O 4 -V -m cuda");
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn each_kind_of_transfer_moves_gpu_memory() {
    for test in ["tag_lat", "ucp_am_bw", "stream_bw", "ucp_put_bw", "ucp_get"] {
        run_briefly("all", &format!("-t {test} -s 70001 -O 4 -V -m cuda"));
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn shuffled_gpu_blocks_arrive_in_their_places() {
    for test in ["ucp_put_list", "ucp_get_list"] {
        run_briefly("all", &format!("-t {test} -s 4096:64 -O 4 -V -m cuda"));
    }
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn a_put_is_noticed_in_gpu_memory() {
    run_briefly("all", "-t ucp_put_lat -m cuda");
}
