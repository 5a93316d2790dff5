//! The Kerberos error type, and hints for common error messages of the Kerberos library.

/// A Kerberos failure. The message ends with the likely cause, if one is known.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct KerberosError(pub(super) String);

/// The likely reasons why a server rejects a ticket that the KDC has issued.
pub const TICKET_REJECTION_CAUSES: &str = "the clock skew may exceed five minutes, the server's \
    keytab may lack the current key for this host name, or its auth_to_local rules may not map the \
    principal";

/// Pairs of a substring of a library message and the hint for it. The first match applies.
const ERROR_HINTS: [(&str, &str); 12] = [
    (
        "Clock skew",
        "the clock skew between this host and the peer exceeds the limit; synchronise them",
    ),
    (
        "not yet valid",
        "the clock skew between this host and the KDC exceeds the limit; synchronise them",
    ),
    ("Cannot contact any KDC", "check that the KDC runs, and its address in krb5.conf"),
    ("Cannot find KDC", "check the realm, and that krb5.conf lists its KDC"),
    ("default realm", "add @REALM to the principal, or set java.security.krb5.conf"),
    ("no suitable keys", "the keytab has no key for this principal; compare with `klist -k`"),
    ("Client '", "the principal is not in the KDC's database; check its host and its realm"),
    ("Preauthentication failed", "the keytab's key is out of date; export it again"),
    ("Password incorrect", "the keytab's key is out of date; export it again"),
    ("not found in Kerberos database", "connect by the host name in the server's principal"),
    ("No Kerberos credentials", "run kinit, or log in from a keytab"),
    ("Ticket expired", "run kinit, or log in from a keytab"),
];

/// Returns `message`, an error of the Kerberos library, followed by a hint if the error is known.
pub fn describe_error(message: &str) -> String {
    match ERROR_HINTS.iter().find(|(substring, _)| message.contains(substring)) {
        Some((_, hint)) => format!("{message}; {hint}"),
        None => message.to_owned(),
    }
}
