//! Reverse proxies that add TLS or SPNEGO to a plain HTTP server.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Query, Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, HOST, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use libgssapi::context::{SecurityContext, ServerCtx};
use libgssapi::credential::Cred;
use libgssapi_sys as gss;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::{CertificateAuthority, IssuedCertificate, Kdc};
use crate::http::{HTTP_CLIENT, bind_loopback_listener, get_crypto_provider};
use crate::wait::RUNTIME;

/// A reverse proxy for the fake Admin or Atlas. Proxies can be chained, with TLS in front of
/// SPNEGO.
pub struct AuthProxy {
    scheme: &'static str,
    port: u16,
    principals: Arc<Mutex<BTreeSet<String>>>,
    _server_task: JoinSet<()>,
}

impl AuthProxy {
    /// Proxies `upstream_url` over TLS with `certificate`. If `client_ca` is set, clients must
    /// present a certificate that it issued.
    pub fn with_tls(
        upstream_url: &str,
        certificate: &IssuedCertificate,
        client_ca: Option<&CertificateAuthority>,
    ) -> Self {
        let upstream_address =
            upstream_url.trim_start_matches("http://").trim_end_matches('/').to_owned();
        let acceptor = TlsAcceptor::from(Arc::new(build_server_config(certificate, client_ca)));
        Self::start_server("https", Arc::default(), async move |listener| {
            let mut connection_tasks = JoinSet::new();
            while let Ok((client_stream, _)) = listener.accept().await {
                let (acceptor, upstream_address) = (acceptor.clone(), upstream_address.clone());
                connection_tasks.spawn(async move {
                    client_stream.set_nodelay(true)?;
                    let mut client_stream = acceptor.accept(client_stream).await?;
                    let mut server_stream = TcpStream::connect(upstream_address).await?;
                    server_stream.set_nodelay(true)?;
                    tokio::io::copy_bidirectional(&mut client_stream, &mut server_stream).await
                });
            }
        })
    }

    /// Proxies `upstream_url` as the principal `HTTP/localhost`, for clients that send a Kerberos
    /// ticket or a cookie. A ticket is replaced by Basic credentials whose user name and password
    /// are both the `doAs` parameter, or else the first component of the client's principal.
    pub fn with_spnego(upstream_url: &str, kdc: &Kdc) -> Self {
        let principals = Arc::<Mutex<_>>::default();
        let credential = acquire_acceptor_credential(&kdc.ensure_keytab("HTTP/localhost"));
        let state = SpnegoState {
            upstream_url: upstream_url.to_owned(),
            credential,
            principals: principals.clone(),
        };
        let routes = Router::new().fallback(forward_request).with_state(Arc::new(state));
        Self::start_server("http", principals, async |listener| {
            _ = axum::serve(listener, routes).await
        })
    }

    /// The proxy's URL, for a daemon's settings.
    pub fn url(&self) -> String {
        format!("{}://localhost:{}", self.scheme, self.port)
    }

    /// Returns the principals whose tickets the proxy has accepted.
    pub fn accepted_principals(&self) -> Vec<String> {
        self.principals.lock().unwrap().iter().cloned().collect()
    }

    fn start_server<F: Future<Output = ()> + Send + 'static>(
        scheme: &'static str,
        principals: Arc<Mutex<BTreeSet<String>>>,
        run_server: impl FnOnce(TcpListener) -> F,
    ) -> Self {
        let (listener, address) = bind_loopback_listener();
        let mut server_task = JoinSet::new();
        server_task.spawn_on(run_server(listener), RUNTIME.handle());
        Self { scheme, port: address.port(), principals, _server_task: server_task }
    }
}

fn build_server_config(
    certificate: &IssuedCertificate,
    client_ca: Option<&CertificateAuthority>,
) -> ServerConfig {
    let read_certificate = |path| CertificateDer::from_pem_file(path).expect("read a certificate");
    let verifier = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| {
        let mut roots = RootCertStore::empty();
        roots.add(read_certificate(authority.pem_path())).expect("the CA is valid");
        let builder =
            WebPkiClientVerifier::builder_with_provider(roots.into(), get_crypto_provider().into());
        builder.build().expect("the root store is not empty")
    });
    let private_key = PrivateKeyDer::from_pem_file(certificate.key_path()).expect("read a key");
    let builder = ServerConfig::builder_with_provider(get_crypto_provider().into())
        .with_safe_default_protocol_versions();
    let builder = builder
        .expect("the provider supports the default TLS versions")
        .with_client_cert_verifier(verifier);
    builder
        .with_single_cert(vec![read_certificate(certificate.certificate_path())], private_key)
        .expect("the key matches the certificate")
}

struct SpnegoState {
    upstream_url: String,
    credential: Cred,
    principals: Arc<Mutex<BTreeSet<String>>>,
}

impl SpnegoState {
    /// Returns the client's principal, if `headers` contain a valid SPNEGO token.
    fn authenticate_client(&self, headers: &HeaderMap) -> Option<String> {
        let spnego_token = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Negotiate ")?;
        let mut gss_context = ServerCtx::new(Some(self.credential.clone()));
        gss_context.step(&BASE64_STANDARD.decode(spnego_token).ok()?).ok()?;
        Some(gss_context.source_name().ok()?.to_string())
    }
}

async fn forward_request(
    State(state): State<Arc<SpnegoState>>,
    Query(query): Query<Vec<(String, String)>>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    let principal = state.authenticate_client(&head.headers);
    if principal.is_none() && !head.headers.contains_key(COOKIE) {
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Negotiate")]).into_response();
    }
    head.headers.remove(AUTHORIZATION);
    head.headers.remove(HOST);
    let mut request =
        HTTP_CLIENT.request(head.method, format!("{}{}", state.upstream_url, head.uri));
    if let Some(principal) = principal {
        let do_as = query.iter().find(|(name, _)| name == "doAs").map(|(_, user)| user.as_str());
        let user = do_as.or(principal.split(['/', '@']).next()).unwrap_or_default();
        request = request.basic_auth(user, Some(user));
        state.principals.lock().unwrap().insert(principal);
    }
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    match request.headers(head.headers).body(body).send().await {
        Ok(response) => Response::<reqwest::Body>::from(response).map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

/// Calls GSSAPI directly, because libgssapi only accepts with the process's default keytab, and
/// each test has a different keytab.
#[expect(unsafe_code)]
fn acquire_acceptor_credential(keytab: &Path) -> Cred {
    let keytab = CString::new(keytab.display().to_string()).expect("a path has no NUL");
    let mut elements = [(c"keytab", &*keytab), (c"rcache", c"none:")].map(|(key, value)| {
        gss::gss_key_value_element_desc { key: key.as_ptr(), value: value.as_ptr() }
    });
    let credential_store =
        gss::gss_key_value_set_desc { count: 2, elements: elements.as_mut_ptr() };
    let usage = gss::GSS_C_ACCEPT.cast_signed();
    let mut credential = null_mut();
    // SAFETY: `credential_store` outlives the call, and each null pointer selects a default input
    // or omits an optional output.
    let major_status = unsafe {
        gss::gss_acquire_cred_from(
            &mut 0,
            null_mut(),
            gss::_GSS_C_INDEFINITE,
            null_mut(),
            usage,
            &credential_store,
            &mut credential,
            null_mut(),
            null_mut(),
        )
    };
    assert_eq!(major_status, gss::GSS_S_COMPLETE, "cannot acquire a credential from {keytab:?}");
    credential.into()
}
