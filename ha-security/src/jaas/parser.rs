//! Parses the JAAS configuration syntax.

use std::collections::BTreeMap;
use std::iter::Peekable;

const CONTROL_FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// One `Class flag name=value ...;` entry.
pub(super) struct ModuleEntry {
    pub class: String,
    pub options: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SyntaxError {
    pub line_number: usize,
    /// The error message. It never quotes the input, because any token may be a password.
    pub message: &'static str,
}

/// Parses `text` as a JAAS file, and returns the first module of the section `section_name`.
pub(super) fn parse_section(
    text: &str,
    section_name: &str,
) -> Result<Option<ModuleEntry>, SyntaxError> {
    const SYNTAX_HINT: &str =
        "write each section as Name { LoginModule required name=\"value\"; };";
    let mut parser = JaasParser::new(text);
    let mut first_module = None;
    loop {
        let current_section_name = match parser.read_token()? {
            Token::End => return Ok(first_module),
            Token::Punctuation(';') => continue,
            Token::Text(current_section_name)
                if parser.read_token()? == Token::Punctuation('{') =>
            {
                current_section_name
            }
            _ => return Err(parser.build_error(SYNTAX_HINT)),
        };
        loop {
            match parser.read_token()? {
                Token::Punctuation('}') => break,
                Token::Text(class) => {
                    let options = parser.read_flag_and_options()?;
                    if current_section_name == section_name && first_module.is_none() {
                        first_module = Some(ModuleEntry { class, options });
                    }
                }
                _ => return Err(parser.build_error(SYNTAX_HINT)),
            }
        }
    }
}

/// Parses the module entry at the start of `text`, which has no enclosing section.
pub(super) fn parse_module(text: &str) -> Result<ModuleEntry, SyntaxError> {
    let mut parser = JaasParser::new(text);
    match parser.read_token()? {
        Token::Text(class) => Ok(ModuleEntry { class, options: parser.read_flag_and_options()? }),
        _ => Err(parser.build_error("start with the class name of a login module")),
    }
}

#[derive(PartialEq)]
enum Token {
    /// A quoted or unquoted string.
    Text(String),
    Punctuation(char),
    End,
}

struct JaasParser<'a> {
    chars: Peekable<std::str::Chars<'a>>,
    line_number: usize,
}

impl<'a> JaasParser<'a> {
    fn new(text: &'a str) -> Self {
        Self { chars: text.chars().peekable(), line_number: 1 }
    }

    /// Reads the part of a module entry after the class name, including the final `;`.
    fn read_flag_and_options(&mut self) -> Result<BTreeMap<String, String>, SyntaxError> {
        match self.read_token()? {
            Token::Text(flag) if CONTROL_FLAGS.contains(&flag.to_lowercase().as_str()) => {}
            _ => return Err(self.build_error("write required after the login module's class name")),
        }
        let mut options = BTreeMap::new();
        loop {
            let option_name = match self.read_token()? {
                Token::Punctuation(';') => return Ok(options),
                Token::Text(option_name) => option_name,
                _ => return Err(self.build_error("end the options of a login module with ;")),
            };
            let (Token::Punctuation('='), Token::Text(option_value)) =
                (self.read_token()?, self.read_token()?)
            else {
                let message = "write each option as name=\"value\", and ; after the last";
                return Err(self.build_error(message));
            };
            options.insert(option_name, option_value);
        }
    }

    fn read_token(&mut self) -> Result<Token, SyntaxError> {
        while let Some(c) = self.read_char() {
            match (c, self.chars.peek()) {
                ('/', Some('/')) | ('#', _) => self.skip_line(),
                ('/', Some('*')) => self.skip_block_comment()?,
                ('{' | '}' | ';' | '=', _) => return Ok(Token::Punctuation(c)),
                ('"' | '\'', _) => return self.read_quoted_string(c).map(Token::Text),
                ('“' | '”' | '‘' | '’', _) => {
                    return Err(self.build_error("write ASCII quotes, not typographic quotes"));
                }
                _ if c.is_whitespace() => {}
                _ => return Ok(Token::Text(self.read_unquoted_string(c))),
            }
        }
        Ok(Token::End)
    }

    fn skip_line(&mut self) {
        while self.read_char().is_some_and(|c| c != '\n') {}
    }

    /// Skips a `/* */` comment whose opening `/` has been consumed.
    fn skip_block_comment(&mut self) -> Result<(), SyntaxError> {
        let unterminated_error = self.build_error("this comment has no closing */");
        self.read_char();
        loop {
            if self.read_char().ok_or(unterminated_error)? == '*'
                && self.chars.next_if_eq(&'/').is_some()
            {
                return Ok(());
            }
        }
    }

    fn read_unquoted_string(&mut self, first_char: char) -> String {
        let mut text = String::from(first_char);
        while let Some(c) = self.chars.next_if(|&c| !c.is_whitespace() && !"{};=\"'".contains(c)) {
            text.push(c);
        }
        text
    }

    /// Reads and unescapes a string whose opening `quote` has been consumed.
    fn read_quoted_string(&mut self, quote: char) -> Result<String, SyntaxError> {
        let unterminated_error = self.build_error("a quote is not closed on its line");
        let mut text = String::new();
        loop {
            text.push(match self.read_char().filter(|&c| c != '\n').ok_or(unterminated_error)? {
                '\\' => match self.read_char().ok_or(unterminated_error)? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    escaped_char => escaped_char,
                },
                c if c == quote => return Ok(text),
                c => c,
            });
        }
    }

    fn read_char(&mut self) -> Option<char> {
        let c = self.chars.next()?;
        if c == '\n' {
            self.line_number += 1;
        }
        Some(c)
    }

    fn build_error(&self, message: &'static str) -> SyntaxError {
        SyntaxError { line_number: self.line_number, message }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JAAS_TEXT: &str = r#"
        /* Shared with ** the broker. **/
        KafkaClient { a.b.ScramLoginModule required username="kafka" password="other"; };
        Client { // for ZooKeeper
            org.apache.zookeeper.server.auth.DigestLoginModule REQUIRED
            username = sync debug=true
            password="se;cr\"et // {}";
            a.b.Second optional;
        }
    "#;

    #[test]
    fn parse_section_returns_first_module() {
        let module = parse_section(JAAS_TEXT, "Client").unwrap().unwrap();
        assert!(module.class.ends_with("DigestLoginModule"));
        assert_eq!(module.options["username"], "sync");
        assert_eq!(module.options["password"], "se;cr\"et // {}");
        assert!(parse_section(JAAS_TEXT, "Server").unwrap().is_none());
    }

    #[test]
    fn fuzz_jaas() {
        ha_fuzz::run_fuzz_target("jaas", |bytes| {
            _ = parse_section(&String::from_utf8_lossy(bytes), "Client")
        });
    }

    #[test]
    fn syntax_errors_report_line_and_cause() {
        let get_error = |text| parse_section(text, "Client").err().unwrap();
        assert_eq!(
            get_error("Client {\n M required\n a=\"b;\n};"),
            SyntaxError { line_number: 3, message: "a quote is not closed on its line" }
        );
        assert_eq!(
            get_error("Client {\n M required a=b\n};"),
            SyntaxError { line_number: 3, message: "end the options of a login module with ;" }
        );
        assert_eq!(
            get_error("Client { M required a=“b”; };"),
            SyntaxError { line_number: 1, message: "write ASCII quotes, not typographic quotes" }
        );
        assert!(get_error("Client { M a=b; };").message.contains("required"));
        assert!(get_error("Client { M required;").message.contains("each section"));
        assert!(get_error("/*/").message.contains("*/"));
    }
}
