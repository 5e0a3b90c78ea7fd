//! Headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::harness::{Scratch, until};

const FLAGS: &str = "--headless --remote-debugging-pipe --user-data-dir=browser --window-size=1360,900 --no-first-run \
    --disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";

pub(super) struct Browser {
    child: Child,
    messages: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    /// Of every request that pages have made.
    pub(super) urls: Vec<String>,
    /// What their scripts have thrown, and what their content security policy has stopped.
    pub(super) faults: Vec<Value>,
}

impl Browser {
    pub(super) fn start(scratch: &Scratch) -> Self {
        Self::start_under(scratch, "")
    }

    /// Starts it as the last arguments of another command, such as `ip netns exec NAME`.
    pub(super) fn start_under(scratch: &Scratch, wrapper: &str) -> Self {
        let as_root = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
        let mut command = scratch.command_from("sh".as_ref(), "sh -c");
        command.arg(format!("exec {wrapper} chromium {FLAGS} {as_root} 3<&0 4>&1 >/dev/null 2>browser.log"));
        let mut child = command
            .env("HOME", scratch.path(""))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let messages = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Browser { child, messages, session: Value::Null, calls: 0, urls: Vec::new(), faults: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))
            ["sessionId"]
            .take();
        for domain in ["Runtime", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser
    }

    /// Null if the call has failed, as it does while a page is being replaced.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.child.stdin.as_ref().unwrap().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.messages.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium is not on the PATH, or has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let params = message["params"].take();
            match message["method"].as_str() {
                Some("Network.requestWillBeSent") => {
                    self.urls.push(params["request"]["url"].as_str().unwrap().into());
                }
                Some("Runtime.exceptionThrown") => self.faults.push(params),
                Some("Log.entryAdded") if params["entry"]["source"] == "security" => self.faults.push(params),
                None if message["id"] == self.calls => return message["result"].take(),
                _ => {}
            }
        }
    }

    pub(super) fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    /// Does what a user does who goes on past the warning about a certificate.
    pub(super) fn accept_any_certificate(&mut self) {
        self.call("Security.setIgnoreCertificateErrors", json!({"ignore": true}));
    }

    pub(super) fn download_to(&mut self, dir: &Path) {
        self.call("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": dir}));
    }

    pub(super) fn resize(&mut self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub(super) fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        self.call("Runtime.evaluate", params)["result"]["value"].take()
    }

    pub(super) fn count(&mut self, selector: &str) -> Value {
        self.evaluate(&format!("document.querySelectorAll({}).length", json!(selector)))
    }

    /// The texts of all the elements, with commas between.
    pub(super) fn text(&mut self, selector: &str) -> String {
        let expression =
            format!("[...document.querySelectorAll({})].map((it) => it.textContent).join()", json!(selector));
        self.evaluate(&expression).as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub(super) fn await_text(&mut self, selector: &str, text: &str) {
        until(|| Some(self.text(selector)).filter(|seen| !seen.contains(text)), None);
    }

    /// The name of the theme's colour that the element's text has, such as `bad`.
    pub(super) fn tone(&mut self, selector: &str) -> Value {
        self.evaluate(&format!(
            "['good', 'wary', 'bad', 'accent', 'muted'].find((tone) => {{
                const sample = document.body.appendChild(document.createElement('i'));
                sample.style.color = `var(--${{tone}})`;
                const [wanted, found] = [sample, document.querySelector({})].map((it) => getComputedStyle(it).color);
                sample.remove();
                return wanted === found;
            }})",
            json!(selector)
        ))
    }

    /// Whether the element lies wholly within the window.
    pub(super) fn is_in_view(&mut self, selector: &str) -> bool {
        let within = "({left, right, top, bottom}) => left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight";
        self.evaluate(&format!(
            "({within})(document.querySelector({}).getBoundingClientRect())",
            json!(selector)
        )) == true
    }

    /// Follows a link or presses a button, by keyboard.
    #[track_caller]
    pub(super) fn activate(&mut self, selector: &str) {
        self.focus(selector);
        self.press("Enter");
    }

    #[track_caller]
    pub(super) fn focus(&mut self, selector: &str) {
        let element = format!("document.querySelector({})", json!(selector));
        until(
            || self.evaluate(&format!("{element}?.focus(), {element}?.isSameNode(document.activeElement)")),
            true,
        );
    }

    /// Each is a letter, or the name of a key.
    pub(super) fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (key, text, code) = match key {
                "Enter" => (key, "\r", 13),
                "Space" => (" ", " ", 32),
                "Tab" => (key, "", 9),
                "ArrowUp" => (key, "", 38),
                "ArrowRight" => (key, "", 39),
                letter => (letter, letter, 0),
            };
            for step in ["keyDown", "keyUp"] {
                self.call(
                    "Input.dispatchKeyEvent",
                    json!({"type": step, "key": key, "text": text, "windowsVirtualKeyCode": code}),
                );
            }
        }
    }

    /// In place of what the focused field holds.
    pub(super) fn paste(&mut self, text: &str) {
        self.evaluate("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // This takes in what has been reported since the last call.
            self.evaluate("0");
        }
        // It ends, with all its processes, once its pipe has closed.
        drop(self.child.stdin.take());
        let _ = std::io::copy(&mut self.messages, &mut std::io::sink());
        let _ = self.child.wait();
        assert!(std::thread::panicking() || self.faults.is_empty(), "{:#?}", self.faults);
    }
}
