//! Bindings for the MIT Kerberos functions that libgssapi does not wrap. All of them block.

#![expect(unsafe_code, reason = "FFI calls to MIT Kerberos")]

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use libgssapi::credential::Cred;
use libgssapi::error::{Error, MajorFlags};
use libgssapi_sys as gss;

use super::describe_error;

/// An opaque pointer to a library object.
type Krb5Handle = *mut c_void;

#[link(name = "krb5")]
unsafe extern "C" {
    fn krb5_init_context(context: *mut Krb5Handle) -> i32;
    fn krb5_free_context(context: Krb5Handle);
    fn krb5_get_error_message(context: Krb5Handle, code: i32) -> *const c_char;
    fn krb5_free_error_message(context: Krb5Handle, message: *const c_char);
    fn krb5_parse_name(context: Krb5Handle, name: *const c_char, principal: *mut Krb5Handle)
    -> i32;
    fn krb5_free_principal(context: Krb5Handle, principal: Krb5Handle);
    fn krb5_kt_resolve(context: Krb5Handle, name: *const c_char, keytab: *mut Krb5Handle) -> i32;
    fn krb5_kt_close(context: Krb5Handle, keytab: Krb5Handle) -> i32;
    fn krb5_cc_default_name(context: Krb5Handle) -> *const c_char;
    fn krb5_cc_resolve(context: Krb5Handle, name: *const c_char, cache: *mut Krb5Handle) -> i32;
    fn krb5_cc_close(context: Krb5Handle, cache: Krb5Handle) -> i32;
    fn krb5_get_init_creds_opt_alloc(context: Krb5Handle, options: *mut Krb5Handle) -> i32;
    fn krb5_get_init_creds_opt_set_out_ccache(
        context: Krb5Handle,
        options: Krb5Handle,
        cache: Krb5Handle,
    ) -> i32;
    fn krb5_get_init_creds_opt_free(context: Krb5Handle, options: Krb5Handle);
    fn krb5_init_creds_init(
        context: Krb5Handle,
        principal: Krb5Handle,
        prompter: Krb5Handle,
        prompter_data: Krb5Handle,
        start_time: i32,
        options: Krb5Handle,
        request: *mut Krb5Handle,
    ) -> i32;
    fn krb5_init_creds_set_keytab(
        context: Krb5Handle,
        request: Krb5Handle,
        keytab: Krb5Handle,
    ) -> i32;
    fn krb5_init_creds_get(context: Krb5Handle, request: Krb5Handle) -> i32;
    fn krb5_init_creds_free(context: Krb5Handle, request: Krb5Handle);
}

/// Owns a library context and the objects that one ticket request allocates. Each handle is null
/// until its object is allocated.
#[derive(Default)]
struct Krb5Handles {
    context: Krb5Handle,
    principal: Krb5Handle,
    keytab: Krb5Handle,
    cache: Krb5Handle,
    options: Krb5Handle,
    request: Krb5Handle,
}

impl Krb5Handles {
    fn new() -> Result<Self, String> {
        let mut handles = Self::default();
        // SAFETY: the call only writes to `handles.context`.
        let code = unsafe { krb5_init_context(&mut handles.context) };
        check_code(handles.context, code).map(|()| handles)
    }
}

impl Drop for Krb5Handles {
    fn drop(&mut self) {
        let Self { context, principal, keytab, cache, options, request } = *self;
        // SAFETY: each handle is owned by `self` and freed once, or is null, which the `free` calls
        // accept.
        unsafe {
            krb5_init_creds_free(context, request);
            krb5_get_init_creds_opt_free(context, options);
            krb5_free_principal(context, principal);
            if !cache.is_null() {
                krb5_cc_close(context, cache);
            }
            if !keytab.is_null() {
                krb5_kt_close(context, keytab);
            }
            krb5_free_context(context);
        }
    }
}

/// Converts the library's return `code` to a `Result`.
fn check_code(context: Krb5Handle, code: i32) -> Result<(), String> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: `context` is valid or null. `message` is non-null, and is copied before it is freed.
    unsafe {
        let message = krb5_get_error_message(context, code);
        let description = describe_error(&CStr::from_ptr(message).to_string_lossy());
        krb5_free_error_message(context, message);
        Err(description)
    }
}

fn to_c_string(text: impl Into<Vec<u8>>) -> Result<CString, String> {
    CString::new(text)
        .map_err(|_| "a principal, keytab or cache name contains a NUL character".into())
}

/// Replaces the content of the cache `cache_name` with a new ticket-granting ticket, like
/// `kinit -k`. On failure the cache is unchanged.
pub(super) fn fetch_initial_ticket(
    principal: &str,
    keytab_path: &Path,
    cache_name: &str,
) -> Result<(), String> {
    let principal = to_c_string(principal)?;
    let cache_name = to_c_string(cache_name)?;
    let keytab_name = to_c_string([b"FILE:", keytab_path.as_os_str().as_bytes()].concat())?;
    let mut handles = Krb5Handles::new()?;
    let context = handles.context;
    let check_result = |code| check_code(context, code);
    // SAFETY: the C strings outlive the calls, and each handle is used only after its allocation.
    unsafe {
        check_result(krb5_parse_name(context, principal.as_ptr(), &mut handles.principal))?;
        check_result(krb5_kt_resolve(context, keytab_name.as_ptr(), &mut handles.keytab))?;
        check_result(krb5_cc_resolve(context, cache_name.as_ptr(), &mut handles.cache))?;
        check_result(krb5_get_init_creds_opt_alloc(context, &mut handles.options))?;
        check_result(krb5_get_init_creds_opt_set_out_ccache(
            context,
            handles.options,
            handles.cache,
        ))?;
        let request = &mut handles.request;
        check_result(krb5_init_creds_init(
            context,
            handles.principal,
            null_mut(),
            null_mut(),
            0,
            handles.options,
            request,
        ))?;
        check_result(krb5_init_creds_set_keytab(context, handles.request, handles.keytab))?;
        check_result(krb5_init_creds_get(context, handles.request))
    }
}

/// Returns the name of the cache that `kinit` writes to by default.
pub(super) fn get_default_cache_name() -> Result<String, String> {
    let handles = Krb5Handles::new()?;
    // SAFETY: the pointer is null or owned by the context, which outlives the copy.
    let cache_name = unsafe {
        krb5_cc_default_name(handles.context).as_ref().map(|pointer| CStr::from_ptr(pointer))
    };
    Ok(cache_name.ok_or("there is no default ticket cache")?.to_string_lossy().into_owned())
}

/// Acquires a GSSAPI initiator credential from the cache `cache_name`.
pub(super) fn acquire_credential(cache_name: &str) -> Result<Cred, String> {
    let cache_name = to_c_string(cache_name)?;
    let mut element =
        gss::gss_key_value_element_desc { key: c"ccache".as_ptr(), value: cache_name.as_ptr() };
    let credential_store = gss::gss_key_value_set_desc { count: 1, elements: &mut element };
    let mut minor = 0;
    let mut credential = null_mut();
    // SAFETY: `credential_store` outlives the call. Each null pointer selects a default or omits an
    // output.
    let major = unsafe {
        gss::gss_acquire_cred_from(
            &mut minor,
            null_mut(),
            gss::_GSS_C_INDEFINITE,
            null_mut(),
            gss::GSS_C_INITIATE.cast_signed(),
            &credential_store,
            &mut credential,
            null_mut(),
            null_mut(),
        )
    };
    match major {
        gss::GSS_S_COMPLETE => Ok(Cred::from(credential)),
        _ => Err(describe_gss_error(Error { major: MajorFlags::from_bits_retain(major), minor })),
    }
}

/// Formats `error`. The library keeps the details in thread-local storage, so this must run on the
/// thread where the error occurred.
pub(super) fn describe_gss_error(error: Error) -> String {
    let error_text = error.to_string();
    let detail = error_text
        .split_once("more information (")
        .and_then(|(_, suffix)| suffix.strip_suffix(')'));
    describe_error(detail.unwrap_or(&error_text))
}

/// Sets an environment variable, which is the only way to configure the library process-wide. Fails
/// if the value has to change and the process has more than one thread.
pub(super) fn set_environment_variable(variable_name: &str, value: &OsStr) -> Result<(), String> {
    if std::env::var_os(variable_name).as_deref() == Some(value) {
        return Ok(());
    }
    let process_status = procfs::process::Process::myself().and_then(|process| process.status());
    if !process_status.is_ok_and(|process_status| process_status.threads == 1) {
        return Err(format!(
            "{variable_name} cannot be set after threads have started; set it in the environment"
        ));
    }
    // SAFETY: the process is single-threaded, so nothing reads the environment concurrently.
    unsafe { std::env::set_var(variable_name, value) };
    Ok(())
}
