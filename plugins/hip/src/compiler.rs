//! Compiles the gather kernel with hiprtc. AMD has no portable form of code, as PTX is for NVIDIA.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::path::{Path, PathBuf};
use std::{mem, ptr};

use libloading::os::unix::Library;
use parking_lot::Mutex;
use uct::{Error, ErrorKind, Result};
use uct_gpu::driver::{GATHER_SOURCE, exit, printable};

use crate::loader::Hip;
use crate::targets::compiler_knows;

/// Each names a path from which the compiler loads code, or to which it writes.
const PATH_VARIABLES: [&str; 9] = [
    "AMD_COMGR_CACHE_DIR",
    "AMD_COMGR_DRIVER_OPTIONS_APPEND",
    "AMD_COMGR_REDIRECT_LOGS",
    "HIPRTC_COMPILE_OPTIONS_APPEND",
    "HIPRTC_LINK_OPTIONS_APPEND",
    "HIP_PATH",
    "LLVM_PATH",
    "ROCM_PATH",
    "XDG_CACHE_HOME",
];

type Status = c_uint;
type Program = *mut c_void;

uct_gpu::functions! {
    /// The functions of the loaded compiler.
    Hiprtc
    required {
        hiprtcCreateProgram(
            program: *mut Program, source: *const c_char, name: *const c_char,
            headers: c_int, contents: *const *const c_char, names: *const *const c_char
        );
        hiprtcCompileProgram(program: Program, count: c_int, options: *const *const c_char);
        hiprtcGetProgramLogSize(program: Program, size: *mut usize);
        hiprtcGetProgramLog(program: Program, log: *mut c_char);
        hiprtcGetCodeSize(program: Program, size: *mut usize);
        hiprtcGetCode(program: Program, code: *mut c_char);
        hiprtcDestroyProgram(program: *mut Program);
    }
    optional {}
}

/// A call of the compiler that did not succeed.
pub struct Failure<'a> {
    call: &'a str,
    status: Status,
}

impl Failure<'_> {
    fn new(_: &Hiprtc, call: &'static str, status: Option<Status>) -> Self {
        Self { call, status: status.expect("every function is required") }
    }
}

impl From<Failure<'_>> for Error {
    fn from(Failure { call, status }: Failure<'_>) -> Self {
        Self::new(ErrorKind::Failed, format!("{call} failed with status {status}"))
    }
}

impl Hip {
    /// The kernel's code object for an architecture, such as `gfx90a:sramecc+:xnack-`. The first call
    /// for each takes about a second.
    pub fn gather_code(&self, architecture: &str) -> Result<&'static [u8]> {
        static COMPILED: Mutex<BTreeMap<String, &[u8]>> = Mutex::new(BTreeMap::new());
        let mut compiled = COMPILED.lock();
        if let Some(code) = compiled.get(architecture) {
            return Ok(code);
        }
        let compiler = self.open_compiler()?;
        let code = compiler.compile(architecture);
        // It has registered destructors and started LLVM, neither of which survives being unloaded.
        mem::forget(compiler);
        // The runtime may read a code object for as long as its module is loaded.
        let code = &*code?.leak();
        compiled.insert(architecture.to_owned(), code);
        Ok(code)
    }

    /// Opens the compiler that belongs to this runtime. Until ROCm 7 the runtime itself has one too.
    fn open_compiler(&self) -> Result<Hiprtc> {
        let failed = |reason| Error::new(ErrorKind::Failed, reason);
        ucs::privilege::check_driver_variables(&PATH_VARIABLES).map_err(failed)?;
        let runtime = self.path().ok_or_else(|| failed("the HIP runtime has no path".into()))?;
        let name = runtime.file_name().unwrap_or_default().to_string_lossy();
        let name = name.replace("libamdhip64", "libhiprtc");
        // SAFETY: a library of such a name is AMD's, which is harmless to load and whose functions
        // have the declared types.
        let open = |path: &Path| unsafe {
            Library::open(Some(path), libc::RTLD_NOW).and_then(|library| Hiprtc::bind(library))
        };
        (open(&runtime.with_file_name(&name)))
            .or_else(|_| open(&runtime))
            .or_else(|_| open(Path::new(&name)))
            .map_err(|cause| failed(format!("AMD's compiler hiprtc is not installed: {cause}")))
    }

    /// The file from which the runtime was loaded.
    fn path(&self) -> Option<PathBuf> {
        // SAFETY: the struct is plain data, and its name is a C string if the call succeeds.
        unsafe {
            let mut found: libc::Dl_info = mem::zeroed();
            let is_known = libc::dladdr(self.hipGetErrorName as _, &mut found) != 0;
            let name = (is_known && !found.dli_fname.is_null()).then_some(found.dli_fname)?;
            Some(CStr::from_ptr(name).to_str().ok()?.into())
        }
    }
}

impl Hiprtc {
    fn compile(&self, architecture: &str) -> Result<Vec<u8>> {
        let text = |text: &str| {
            CString::new(text)
                .map_err(|_| Error::new(ErrorKind::Invalid, "a zero byte in the compiler's input"))
        };
        let (source, target) =
            (text(GATHER_SOURCE)?, text(&format!("--offload-arch={architecture}"))?);
        let (mut program, name, none) = (ptr::null_mut(), c"gather.cu".as_ptr(), ptr::null());
        // SAFETY: the output is valid, both texts end in a zero, and there are no headers.
        unsafe { self.hiprtcCreateProgram(&mut program, source.as_ptr(), name, 0, none, none)? };
        // By now it has loaded its libraries, whose destructors must not run under the compilation.
        exit::register_handler();
        // SAFETY: the program is live, and is not used after it is destroyed.
        unsafe {
            let code = match compiler_knows(architecture) {
                Some(false) => Err(Error::new(
                    ErrorKind::Failed,
                    format!("the installed hiprtc does not know {architecture}"),
                )),
                _ => self.build(program, &[c"-O3".as_ptr(), target.as_ptr()]),
            };
            let _ = self.hiprtcDestroyProgram(&mut program);
            code
        }
    }

    /// # Safety
    /// The program is live, and the options are C strings.
    unsafe fn build(&self, program: Program, options: &[*const c_char]) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: by this function's contract, and each output has the size that the compiler gave.
        unsafe {
            if let Err(failure) =
                self.hiprtcCompileProgram(program, options.len() as c_int, options.as_ptr())
            {
                let _ = self.hiprtcGetProgramLogSize(program, &mut size);
                let mut log = vec![0_u8; size + 1];
                if size > 0 {
                    let _ = self.hiprtcGetProgramLog(program, log.as_mut_ptr().cast());
                }
                let first_line = log.split(|&byte| byte == b'\n').next().unwrap_or_default();
                let reason = format!("{}: {}", Error::from(failure), printable(first_line));
                return Err(Error::new(ErrorKind::Failed, reason));
            }
            self.hiprtcGetCodeSize(program, &mut size)?;
            let mut code = vec![0_u8; size];
            self.hiprtcGetCode(program, code.as_mut_ptr().cast())?;
            Ok(code)
        }
    }
}
