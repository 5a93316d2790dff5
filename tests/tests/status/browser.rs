//! Controls one tab of headless Chromium over its DevTools pipe, without a port or a WebDriver.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{env, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use ha_tests::{Process, create_temp_dir, wait_until};
use nix::sys::stat::Mode;
use serde_json::{Value, json};
use tempfile::TempDir;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(90);
const CHROMIUM_FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--hide-scrollbars",
    "--no-first-run",
    // Restrict network access to the test's own servers.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    request_pipe: File,
    messages: Receiver<Value>,
    session_id: Option<Value>,
    last_request_id: u64,
    /// Uncaught exceptions, and security violations such as those of the Content Security Policy.
    pub errors: Vec<Value>,
    _process: Process,
    _profile: TempDir,
}

impl Browser {
    /// Starts Chromium with a temporary profile, and opens a blank tab.
    pub fn new() -> Self {
        let profile = create_temp_dir();
        let [request_pipe, response_pipe] = ["requests", "responses"].map(|name| {
            let path = profile.path().join(name);
            nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
            // With `O_RDWR`, opening a FIFO does not block until its other end is open.
            File::options().read(true).write(true).open(path).unwrap()
        });
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$@" --user-data-dir="$PWD" 3<requests 4>responses"#, "sh"]);
        command
            .arg(env::var("CHROMIUM").unwrap_or("chromium-headless-shell".into()))
            .args(CHROMIUM_FLAGS);
        command.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let (sender, messages) = channel();
        thread::spawn(move || {
            let mut messages = BufReader::new(response_pipe).split(0).map(Result::unwrap);
            messages.try_for_each(|message| sender.send(serde_json::from_slice(&message).unwrap()))
        });
        let mut browser = Self {
            request_pipe,
            messages,
            session_id: None,
            last_request_id: 0,
            errors: Vec::new(),
            _process: Process::spawn_command(command.current_dir(profile.path())),
            _profile: profile,
        };
        let tab = browser.call_method("Target.createTarget", json!({"url": "about:blank"}));
        let attach_params = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session_id =
            Some(browser.call_method("Target.attachToTarget", attach_params)["sessionId"].take());
        browser.call_method("Runtime.enable", json!({}));
        browser.call_method("Log.enable", json!({}));
        browser
    }

    #[track_caller]
    fn call_method(&mut self, method: &str, params: Value) -> Value {
        self.last_request_id += 1;
        let mut request = json!({"id": self.last_request_id, "method": method, "params": params});
        if let Some(session_id) = &self.session_id {
            request["sessionId"] = session_id.clone();
        }
        self.request_pipe.write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message =
                self.messages.recv_timeout(RESPONSE_TIMEOUT).expect("Chromium responds");
            if message["id"] == self.last_request_id {
                assert!(message["error"].is_null(), "{request} failed: {message}");
                return message["result"].take();
            }
            let is_violation = message["params"]["entry"]["source"] == "security";
            if is_violation || message["method"] == "Runtime.exceptionThrown" {
                self.errors.push(message);
            }
        }
    }

    pub fn open_url(&mut self, url: &str) {
        self.call_method("Page.navigate", json!({"url": url}));
        let ready_state_script =
            format!("location.href.startsWith({url:?}) && document.readyState");
        wait_until("the page has loaded", || {
            self.evaluate_script(&ready_state_script) == "complete"
        });
    }

    /// Returns the value of the JavaScript expression `script`, awaited if it is a promise.
    #[track_caller]
    pub fn evaluate_script(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "awaitPromise": true, "returnByValue": true});
        let mut response = self.call_method("Runtime.evaluate", params);
        assert!(response["exceptionDetails"].is_null(), "{script} threw: {response}");
        response["result"]["value"].take()
    }

    /// Returns the text of each visible element that matches `selector`, with whitespace collapsed.
    pub fn get_texts(&mut self, selector: &str) -> Vec<String> {
        let script = format!(
            r"[...document.querySelectorAll({selector:?})].filter(element => element.checkVisibility())
                .map(element => (element.innerText ?? '').replace(/\s+/g, ' ').trim())"
        );
        serde_json::from_value(self.evaluate_script(&script)).unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, expected: &str) {
        let mut last_texts = Vec::new();
        wait_until(&format!("{selector} contains {expected:?}"), || {
            let texts = self.get_texts(selector);
            if texts != last_texts {
                println!("{selector}: {texts:?}");
            }
            last_texts = texts;
            last_texts.iter().any(|text| text.contains(expected))
        });
    }

    /// Waits until `errors` contains `expected`. Chromium reports errors asynchronously, and only
    /// `call_method` collects them.
    #[track_caller]
    pub fn wait_for_error(&mut self, expected: &str) {
        wait_until(&format!("Chromium reports {expected:?}"), || {
            self.evaluate_script("null");
            json!(self.errors).to_string().contains(expected)
        });
    }

    /// Clicks the element `selector` with mouse events, so that a covered or unreachable element
    /// fails the test. A refresh can move the element after its position is read, so a missed click
    /// is cancelled and retried.
    #[track_caller]
    pub fn click_element(&mut self, selector: &str) {
        let locate_script = format!(
            "(() => {{
                const element = document.querySelector({selector:?});
                if (!element?.checkVisibility()) return null;
                window.isClickOnTarget = false;
                window.clickFilter = (event) => {{
                    window.isClickOnTarget = event.target.closest({selector:?}) !== null;
                    if (window.isClickOnTarget) return;
                    event.preventDefault();
                    event.stopPropagation();
                }};
                addEventListener('click', window.clickFilter, true);
                element.scrollIntoView({{block: 'nearest'}});
                const box = element.getBoundingClientRect();
                return {{x: box.x + box.width / 2, y: box.y + box.height / 2}};
            }})()"
        );
        wait_until(&format!("a click reaches {selector}"), || {
            let center = self.evaluate_script(&locate_script);
            if center.is_null() {
                return false;
            }
            for event_type in ["mousePressed", "mouseReleased"] {
                let (x, y) = (&center["x"], &center["y"]);
                let event =
                    json!({"type": event_type, "x": x, "y": y, "button": "left", "clickCount": 1});
                self.call_method("Input.dispatchMouseEvent", event);
            }
            self.evaluate_script("removeEventListener('click', window.clickFilter, true)");
            self.evaluate_script("window.isClickOnTarget") == true
        });
    }

    /// Replaces the content of the input element `selector` with `text`.
    pub fn fill_input(&mut self, selector: &str, text: &str) {
        self.click_element(selector);
        self.evaluate_script("document.activeElement.select()");
        self.call_method("Input.insertText", json!({"text": text}));
    }

    /// Emulates a screen of `width` pixels. `color_scheme` is `light` or `dark`.
    pub fn emulate_screen(&mut self, width: u32, color_scheme: &str) {
        let device_metrics =
            json!({"width": width, "height": 640, "deviceScaleFactor": 1, "mobile": width < 600});
        self.call_method("Emulation.setDeviceMetricsOverride", device_metrics);
        let features = json!([{"name": "prefers-color-scheme", "value": color_scheme}]);
        self.call_method("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// Saves the full page as `target/tmp/console-NAME.png`, for manual inspection.
    pub fn save_screenshot(&mut self, name: &str) {
        let mut clip =
            self.call_method("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        clip["scale"] = json!(1);
        let params = json!({"clip": clip, "captureBeyondViewport": true});
        let screenshot = self.call_method("Page.captureScreenshot", params);
        let png = BASE64_STANDARD.decode(screenshot["data"].as_str().unwrap()).unwrap();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("console-{name}.png"));
        fs::write(path, png).unwrap();
    }
}
