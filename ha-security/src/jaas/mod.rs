//! Reads JAAS login modules from a file or a setting, and converts them to credentials.

mod parser;

use std::collections::BTreeMap;

use ha_config::{Settings, SettingsError};
use secrecy::{ExposeSecret, SecretString};

use self::parser::ModuleEntry;
use crate::kerberos::Login;

/// The key of the setting that names the JAAS file.
pub const FILE_KEY: &str = "java.security.auth.login.config";

/// The credentials that a client authenticates with.
#[derive(Clone, Debug)]
pub enum Credentials {
    /// The login of a `Krb5LoginModule`.
    Kerberos(Login),
    /// The user name and password of a login module for DIGEST-MD5, PLAIN or SCRAM.
    Password {
        /// The option `username`.
        user: String,
        /// The option `password`.
        password: SecretString,
    },
}

/// A JAAS login module with its options.
pub struct LoginModule {
    /// The key of the setting that errors refer to.
    key: String,
    entry: ModuleEntry,
}

impl LoginModule {
    /// Creates a module from a `class` name and its `options`. Errors refer to the setting `key`.
    pub fn new(key: &str, class: &str, options: BTreeMap<String, String>) -> Self {
        Self { key: key.to_owned(), entry: ModuleEntry { class: class.to_owned(), options } }
    }

    /// Parses the value of `key` as `Class required name=value;`, the format of Kafka's
    /// `sasl.jaas.config`. Returns `None` if `key` is unset.
    pub fn from_setting(settings: &Settings, key: &str) -> Result<Option<Self>, SettingsError> {
        let Some(module_text) = settings.secret(key)? else { return Ok(None) };
        let entry = parser::parse_module(module_text.expose_secret())
            .map_err(|error| settings.invalid(key, error.message))?;
        Ok(Some(Self { key: key.to_owned(), entry }))
    }

    /// Reads the first module of the section `section_name` in the JAAS file. Returns `None` if
    /// [`FILE_KEY`] is unset or the file has no such section.
    pub fn from_file(
        settings: &Settings,
        section_name: &str,
    ) -> Result<Option<Self>, SettingsError> {
        let Some(configured_location) = settings.get(FILE_KEY) else { return Ok(None) };
        // In Java, a leading `=` means that no other JAAS file is read.
        let location = configured_location.trim_start_matches('=');
        let path =
            settings.resolve_path(FILE_KEY, location.strip_prefix("file:").unwrap_or(location));
        let jaas_text = settings.read_text(FILE_KEY, &path)?;
        let entry = parser::parse_section(&jaas_text, section_name).map_err(|error| {
            SettingsError::from_location(
                format_args!("{}:{}", path.display(), error.line_number),
                error.message,
            )
        })?;
        Ok(entry.map(|entry| Self { key: FILE_KEY.to_owned(), entry }))
    }

    /// Returns the option `option_name`, such as `serviceName`, or `None` if it is absent or blank.
    pub fn get_option(&self, option_name: &str) -> Option<&str> {
        self.entry
            .options
            .get(option_name)
            .map(String::as_str)
            .filter(|value| !value.trim().is_empty())
    }

    /// Converts the module to credentials. The password `********` resolves to the secret `alias`
    /// in the stores of `hadoop.security.credential.provider.path`.
    pub fn to_credentials(
        &self,
        settings: &Settings,
        alias: &str,
    ) -> Result<Credentials, SettingsError> {
        if self.entry.class.ends_with("Krb5LoginModule") {
            return self.to_kerberos_login(settings).map(Credentials::Kerberos);
        }
        let (Some(user), Some(password)) =
            (self.get_trimmed_option("username"), self.get_option("password"))
        else {
            let message = "set the login module's username and password, or use Krb5LoginModule";
            return Err(settings.invalid(&self.key, message));
        };
        let password = settings.resolve_masked_secret(&self.key, password, alias)?;
        Ok(Credentials::Password { user: user.to_owned(), password })
    }

    fn to_kerberos_login(&self, settings: &Settings) -> Result<Login, SettingsError> {
        let use_ticket_cache = self.is_option_true("useTicketCache");
        if let Some(principal) = self.get_trimmed_option("principal")
            && let Some(keytab) = self.get_trimmed_option("keyTab")
            && (self.is_option_true("useKeyTab") || !use_ticket_cache)
        {
            Login::from_keytab(settings, &self.key, principal, keytab)
        } else if use_ticket_cache {
            Login::from_cache(settings, &self.key, self.get_trimmed_option("ticketCache"))
        } else {
            let message = "set principal and keyTab for Krb5LoginModule, or useTicketCache=true";
            Err(settings.invalid(&self.key, message))
        }
    }

    fn get_trimmed_option(&self, option_name: &str) -> Option<&str> {
        self.get_option(option_name).map(str::trim)
    }

    fn is_option_true(&self, option_name: &str) -> bool {
        self.get_trimmed_option(option_name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}
