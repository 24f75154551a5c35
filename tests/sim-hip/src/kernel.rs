//! hiprtc, modules and launches. The one kernel that it knows is the backend's `gather`.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::slice;

use cubecl_hip_sys::*;

use crate::backend::*;
use crate::device::{ARCHITECTURE, enter};
use crate::entry::{Result, export, require};

/// What `SIM_HIP_COMPILER` says is wrong with the compiler.
fn compiler_has(defect: &str) -> bool {
    std::env::var_os("SIM_HIP_COMPILER").is_some_and(|value| value == defect)
}

struct Program {
    has_gather: bool,
    /// The code if it has compiled, and else the log.
    output: CString,
}

/// The code of the kernel. It is text, in which the backend finds the kernel's name.
fn code_for(architecture: &str) -> CString {
    CString::new(format!(".version {architecture} .entry gather(")).expect("it has no zero")
}

/// # Safety
/// The program is live, and the output is valid.
unsafe fn output_size(program: hiprtcProgram, size: *mut usize) -> Result {
    // SAFETY: by this function's contract.
    unsafe { *size = (*program.cast::<Program>()).output.count_bytes() + 1 };
    Ok(())
}

/// # Safety
/// The program is live, and there is room for [`output_size`] bytes.
unsafe fn output(program: hiprtcProgram, room: *mut c_char) -> Result {
    // SAFETY: by this function's contract.
    unsafe {
        let output = &(*program.cast::<Program>()).output;
        room.copy_from(output.as_ptr(), output.count_bytes() + 1);
    }
    Ok(())
}

export! {
    fn hiprtcCreateProgram(
        program: *mut hiprtcProgram,
        source: *const c_char,
        _name: *const c_char,
        headers: c_int,
        _contents: *const *const c_char,
        _names: *const *const c_char,
    ) {
        require(headers == 0)?;
        let source = CStr::from_ptr(source).to_string_lossy();
        let has_gather = source.contains("extern \"C\" __global__ void gather(");
        *program = Box::into_raw(Box::new(Program { has_gather, output: CString::default() })).cast();
        Ok(())
    }

    fn hiprtcCompileProgram(program: hiprtcProgram, count: c_int, options: *const *const c_char) {
        let program = &mut *program.cast::<Program>();
        let architecture = slice::from_raw_parts(options, count as usize)
            .iter()
            .find_map(|&option| CStr::from_ptr(option).to_str().ok()?.strip_prefix("--offload-arch="));
        let code = architecture.filter(|_| program.has_gather && !compiler_has("error")).map(code_for);
        let outcome = code.as_ref().map(drop).ok_or(hiprtcResult_HIPRTC_ERROR_COMPILATION);
        program.output = code.unwrap_or(c"error: invalid target ID\n1 error generated.".into());
        outcome
    }

    fn hiprtcGetProgramLogSize(program: hiprtcProgram, size: *mut usize) {
        output_size(program, size)
    }

    fn hiprtcGetProgramLog(program: hiprtcProgram, log: *mut c_char) {
        output(program, log)
    }

    fn hiprtcGetCodeSize(program: hiprtcProgram, size: *mut usize) {
        output_size(program, size)
    }

    fn hiprtcGetCode(program: hiprtcProgram, code: *mut c_char) {
        output(program, code)
    }

    fn hiprtcDestroyProgram(program: *mut hiprtcProgram) {
        drop(Box::from_raw((*program).cast::<Program>()));
        Ok(())
    }

    fn hipModuleLoadData(module: *mut hipModule_t, image: *const c_void) {
        if *CStr::from_ptr(image.cast()) != *code_for(ARCHITECTURE) {
            return Err(hipError_t_hipErrorNoBinaryForGpu);
        }
        enter()?;
        cuModuleLoadData(module, image.cast())
    }

    fn hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char) {
        cuModuleGetFunction(function, module, name)
    }

    fn hipModuleUnload(module: hipModule_t) {
        enter()?;
        cuModuleUnload(module)
    }

    fn hipModuleLaunchKernel(
        function: hipFunction_t,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: hipStream_t,
        arguments: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) {
        enter()?;
        let mut count = *(*arguments.add(1)).cast::<u32>() - u32::from(compiler_has("wrong"));
        let mut arguments = [*arguments, (&raw mut count).cast()];
        let arguments = arguments.as_mut_ptr();
        cuLaunchKernel(
            function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
            arguments, extra,
        )
    }
}
