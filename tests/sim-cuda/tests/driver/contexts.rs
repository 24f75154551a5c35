//! The rules of current contexts.

use crate::api::*;
use crate::fixture::*;

#[test]
fn a_thread_without_a_context_can_ask_about_memory_but_not_allocate() {
    in_context(|| {
        let address = device_memory(1);
        let other_thread = std::thread::spawn(move || {
            assert_eq!(cuMemAlloc_v2(&mut 0, 1), INVALID_CONTEXT);
            assert_eq!(cuStreamQuery(0), INVALID_CONTEXT);
            assert_eq!(attribute(address, MEMORY_TYPE), 2);
        });
        other_thread.join().unwrap();
    });
}

#[test]
fn destroying_a_context_frees_what_it_owns_and_restores_the_one_below() {
    in_context(|| {
        let (below, inner) = (get(|context| cuCtxGetCurrent(context)), context(1));
        let (owned, pooled, stream) = (device_memory(1), pool_memory(1), stream(0));
        ok(cuCtxDestroy_v2(inner));
        assert_eq!(get(|context| cuCtxGetCurrent(context)), below);
        assert_eq!([owned, pooled].map(|address| attribute(address, MEMORY_TYPE)), [0, 2]);
        assert_eq!(cuStreamQuery(stream), INVALID_HANDLE);
    });
}

#[test]
fn a_primary_context_ends_with_its_last_release() {
    in_context(|| {
        let [first, second] = [(); 2].map(|()| get(|context| cuDevicePrimaryCtxRetain(context, 0)));
        assert_eq!(first, second);
        ok(cuCtxPushCurrent_v2(first));
        ok(cuDevicePrimaryCtxRelease_v2(0));
        device_memory(1);
        ok(cuDevicePrimaryCtxRelease_v2(0));
        assert_eq!((live(c"contexts"), live(c"allocations")), (1, 0));
        assert_eq!(cuMemAlloc_v2(&mut 0, 1), CONTEXT_IS_DESTROYED);
        assert_eq!(cuDevicePrimaryCtxRelease_v2(0), INVALID_CONTEXT);
    });
}

#[test]
fn an_event_cannot_be_recorded_in_another_context() {
    in_context(|| {
        let event = get(|event| cuEventCreate(event, 0));
        context(0);
        assert_eq!(cuEventRecord(event, stream(0)), INVALID_HANDLE);
    });
}

#[test]
fn waiting_for_a_context_or_making_it_synchronous_invalidates_even_a_relaxed_capture() {
    const RELAXED: i32 = 2;
    in_context(|| {
        ok(cuThreadExchangeStreamCaptureMode(&mut { RELAXED }));
        let captured = stream(1);
        let during_capture = |call: fn() -> i32| {
            ok(cuStreamBeginCapture_v2(captured, RELAXED));
            (call(), cuStreamEndCapture(captured, &mut 0))
        };
        assert_eq!(during_capture(|| cuCtxSynchronize()), (900, 901));
        assert_eq!(during_capture(|| cuCtxSetFlags(0x80)), (900, 901));
        assert_eq!(during_capture(|| cuCtxSetFlags(0)), (0, 0));
    });
}
