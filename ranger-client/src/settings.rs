//! The settings for Admin's URLs, authentication, timeouts and retries.

use std::time::Duration;

use ha_core::{Settings, SettingsError};

use crate::http::{ClientAuth, ClientAuthKeys, UrlFailover, read_urls};

/// Identifies a client program, and the keys of its Admin settings, which match the keys of the
/// corresponding Ranger daemon.
#[derive(Clone, Copy, Debug)]
pub struct ClientProfile {
    /// The program name in `User-Agent`, and the `<program>` of `ranger.<program>.cookie.enabled`,
    /// `.dest.ranger.session.cookie.name`, `.kerberos.principal` and `.kerberos.keytab`.
    pub program: &'static str,
    /// The key of the comma-separated URLs.
    pub urls_key: &'static str,
    /// The prefix of `.username`, `.password`, `.alias`, `.doAs`, `.ssl.config.filename`,
    /// `.connect.timeout.ms`, `.read.timeout.ms`, `.max.retry.attempts` and `.retry.interval.ms`.
    pub prefix: &'static str,
    /// The user name if `.username` is not set.
    pub default_user: &'static str,
    /// The key whose value is the path of the credential store.
    pub store_key: &'static str,
    /// The password's alias in the credential store if `.alias` is not set.
    pub default_alias: &'static str,
}

/// The parsed settings of one [`ClientProfile`].
pub(crate) struct AdminSettings {
    pub(crate) failover: UrlFailover,
    pub(crate) auth: ClientAuth,
    /// The name of the session cookie, or `None` if sessions are not reused.
    pub(crate) cookie_name: Option<String>,
    pub(crate) connect_timeout: Duration,
    pub(crate) read_timeout: Duration,
    /// The maximum number of retries of the URL list after every URL has failed.
    pub(crate) max_retries: u32,
    pub(crate) retry_interval: Duration,
}

impl AdminSettings {
    pub(crate) fn from_settings(
        settings: &Settings,
        profile: &ClientProfile,
    ) -> Result<Self, SettingsError> {
        let build_key = |key_suffix: &str| format!("{}.{key_suffix}", profile.prefix);
        let build_program_key =
            |key_suffix: &str| format!("ranger.{}.{key_suffix}", profile.program);
        let read_timeout_setting = |key_suffix: &str, default_seconds: u64| match settings
            .millis(&build_key(key_suffix))?
        {
            Some(Duration::ZERO) => {
                Err(settings.invalid(&build_key(key_suffix), "must be greater than 0"))
            }
            timeout => Ok(timeout.unwrap_or(Duration::from_secs(default_seconds))),
        };

        let urls = read_urls(
            settings,
            profile.urls_key,
            "Ranger Admin's URL, such as http://ranger.example.com:6080",
        )?;
        let auth_keys = ClientAuthKeys {
            program: profile.program,
            prefix: profile.prefix,
            default_user: profile.default_user,
            default_password: None,
            store_key: profile.store_key,
            default_alias: profile.default_alias,
        };
        let auth = ClientAuth::from_settings(settings, &auth_keys, &urls)?;

        let is_cookie_enabled =
            settings.flag(&build_program_key("cookie.enabled"))?.unwrap_or(true);
        let cookie_name = settings.get(&build_program_key("dest.ranger.session.cookie.name"));
        Ok(Self {
            failover: UrlFailover::new(urls),
            auth,
            cookie_name: is_cookie_enabled
                .then(|| cookie_name.unwrap_or("RANGERADMINSESSIONID").to_owned()),
            connect_timeout: read_timeout_setting("connect.timeout.ms", 5)?,
            read_timeout: read_timeout_setting("read.timeout.ms", 60)?,
            max_retries: settings.number(&build_key("max.retry.attempts"))?.unwrap_or(0),
            retry_interval: settings
                .millis(&build_key("retry.interval.ms"))?
                .unwrap_or(Duration::from_secs(1)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: ClientProfile = ClientProfile {
        program: "demo",
        urls_key: "urls",
        prefix: "admin",
        default_user: "sync",
        store_key: "store",
        default_alias: "alias",
    };

    fn read_settings(pairs: &[(&str, &str)]) -> Result<AdminSettings, String> {
        let required_settings = [("urls", "http://a:6080"), ("admin.password", "secret")];
        let settings = Settings::from_pairs(required_settings.iter().chain(pairs).copied());
        AdminSettings::from_settings(&settings, &PROFILE).map_err(|error| error.to_string())
    }

    fn read_error(pairs: &[(&str, &str)]) -> String {
        read_settings(pairs).err().expect("the settings must be rejected")
    }

    #[test]
    fn urls_are_trimmed_and_blank_items_dropped() {
        let failover =
            read_settings(&[("urls", " http://a:6080/ ,, http://b/ranger,")]).unwrap().failover;
        let urls: Vec<_> = failover.urls().iter().map(reqwest::Url::as_str).collect();
        assert_eq!(urls, ["http://a:6080/", "http://b/ranger"]);
    }

    #[test]
    fn invalid_urls_are_rejected_without_printing_credentials() {
        assert!(read_error(&[("urls", "http://a,ftp://b")]).contains("URL 2 is not valid"));
        assert!(read_error(&[("urls", "a:6080")]).contains("http://ranger.example.com:6080"));
        assert!(read_error(&[("urls", ",")]).contains("http://ranger.example.com:6080"));
        let message = read_error(&[("urls", "http://me:hunter2@a")]);
        assert!(
            message.contains("contains credentials") && !message.contains("hunter2"),
            "{message}"
        );
    }

    #[test]
    fn kerberos_is_used_only_if_hadoop_authentication_is_kerberos() {
        let kerberos_settings = [
            ("hadoop.security.authentication", "kerberos"),
            ("ranger.demo.kerberos.principal", "sync/_HOST@EXAMPLE.COM"),
            ("ranger.demo.kerberos.keytab", "absent.keytab"),
        ];
        assert!(read_error(&kerberos_settings).contains("absent.keytab cannot be read"));
        assert!(
            read_error(&kerberos_settings[..2]).contains("set without ranger.demo.kerberos.keytab")
        );
        assert!(read_settings(&kerberos_settings[..1]).is_ok());
        assert!(read_settings(&kerberos_settings[1..]).is_ok());
        assert!(read_error(&[("admin.doAs", "alice")]).contains("needs Kerberos"));
    }

    #[test]
    fn a_missing_password_error_names_the_key_and_the_credential_store() {
        let message = read_error(&[("admin.password", "_")]);
        assert!(message.contains("admin.password") && message.contains("store"), "{message}");
    }
}
