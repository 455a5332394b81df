//! What AWS checks and the emulator does not: signatures, and the tokens and roles that lead to keys.
//!
//! It answers as STS and as the Pod Identity agent, and hands properly signed requests to the emulator.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use aws_sdk_sqs::config::Credentials;
use aws_sdk_sqs::primitives::{DateTime, DateTimeFormat};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use k8s_openapi::jiff::civil;
use k8s_openapi::jiff::tz::TimeZone;
use serde_json::json;

use super::sqs::REGION;
use crate::Bed;
use crate::wait::seconds;
use crate::web::{self, Web};

/// What a pod shows to STS or to the agent.
pub const POD_TOKEN: &str = "token-of-the-operators-pod";
pub const AGENT_PATH: &str = "/v1/credentials";
/// The key IDs that it hands out.
pub const WEB_IDENTITY: &str = "ASIAWEBIDENTITY";
pub const POD_IDENTITY: &str = "ASIAPODIDENTITY";
pub const ASSUMED_ROLE: &str = "ASIAASSUMEDROLE";

/// The one role that may be assumed, and only with `namespace` as the external ID.
pub fn role_of(namespace: &str) -> String {
    format!("arn:aws:iam::000000000000:role/{namespace}")
}

/// The secret that goes with a key ID.
pub fn secret_of(key: &str) -> String {
    format!("secret/{key}")
}

fn session_token_of(key: &str) -> String {
    format!("session/{key}")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The key ID that signed it.
    pub key: String,
    /// The IAM action, such as `sqs:GetQueueUrl`.
    pub action: String,
}

pub struct AwsGate {
    pub web: Web,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    denied: Vec<String>,
}

impl AwsGate {
    pub async fn start(bed: &'static Bed, address: SocketAddr, emulator: SocketAddr) -> Result<Self> {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let serve = move |request: Parts, body: Bytes| {
            let answer = answer(&shared, &request, &body).unwrap_or_else(|why| Some(refusal(&request, &why)));
            async move {
                match answer {
                    Some(answer) => answer,
                    None => web::forward(bed, emulator, request, body).await,
                }
            }
        };
        Ok(Self { web: Web::serve_at(address, serve).await?, state })
    }

    /// Every properly signed request so far.
    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().unwrap().calls.clone()
    }

    pub fn deny(&self, action: &str) {
        self.state.lock().unwrap().denied.push(action.into());
    }
}

/// `None` for a request that may go on to the emulator.
fn answer(state: &Mutex<State>, request: &Parts, body: &[u8]) -> Result<Option<Response>> {
    let expiry = DateTime::from(SystemTime::now() + seconds(3600)).fmt(DateTimeFormat::DateTime)?;
    let session = |action: &str, key: &str| {
        let (secret, token) = (secret_of(key), session_token_of(key));
        let keys = format!("<AccessKeyId>{key}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>");
        let keys = format!("{keys}<SessionToken>{token}</SessionToken><Expiration>{expiry}</Expiration>");
        let result = format!("<{action}Result><Credentials>{keys}</Credentials></{action}Result>");
        Ok(Some(format!("<{action}Response>{result}</{action}Response>").into_response()))
    };
    if request.uri.path() == AGENT_PATH {
        ensure!(header(request, "authorization")? == POD_TOKEN, "wrong pod token");
        let (key, secret, token) = (POD_IDENTITY, secret_of(POD_IDENTITY), session_token_of(POD_IDENTITY));
        let keys = json!({"AccessKeyId": key, "SecretAccessKey": secret, "Token": token, "Expiration": expiry});
        return Ok(Some(keys.to_string().into_response()));
    }
    let form: HashMap<_, _> = url::form_urlencoded::parse(body).collect();
    let field = |name: &str| form.get(name).map_or("", |value| &**value);
    if field("Action") == "AssumeRoleWithWebIdentity" {
        ensure!(field("WebIdentityToken") == POD_TOKEN, "wrong web identity token");
        return session("AssumeRoleWithWebIdentity", WEB_IDENTITY);
    }

    let (key, service) = verify(request, body)?;
    let action = match service {
        "sqs" => header(request, "x-amz-target")?.replace("AmazonSQS.", "sqs:"),
        "monitoring" => format!("cloudwatch:{}", request.uri.path().rsplit('/').next().unwrap_or_default()),
        _ => format!("{service}:{}", field("Action")),
    };
    let mut state = state.lock().unwrap();
    state.calls.push(Call { key: key.into(), action: action.clone() });
    ensure!(!state.denied.contains(&action), "not allowed");
    if action == "sts:AssumeRole" {
        // Pod Identity's session tags are transitive, so each chained role is tagged too.
        if key == POD_IDENTITY {
            state.calls.push(Call { key: key.into(), action: "sts:TagSession".into() });
        }
        ensure!(field("RoleArn") == role_of(field("ExternalId")), "not trusted");
        return session("AssumeRole", ASSUMED_ROLE);
    }
    Ok(None)
}

/// Signs the request again. Returns the key ID and the service.
fn verify<'a>(request: &'a Parts, body: &[u8]) -> Result<(&'a str, &'a str)> {
    let authorization = header(request, "authorization")?;
    let part = |name| authorization.split([' ', ',']).find_map(|part| part.strip_prefix(name)).context(name);
    let [key, _, _, service, _] = part("Credential=")?.split('/').collect::<Vec<_>>()[..] else {
        anyhow::bail!("no scope");
    };
    let token = key.starts_with("ASIA").then(|| session_token_of(key));
    ensure!(header(request, "x-amz-security-token").ok() == token.as_deref(), "wrong session token");
    let time = civil::DateTime::strptime("%Y%m%dT%H%M%SZ", header(request, "x-amz-date")?)?;
    let identity = Credentials::new(key, secret_of(key), token, None, "gate").into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(REGION)
        .name(service)
        .time(TimeZone::UTC.to_timestamp(time)?.into())
        .settings(SigningSettings::default())
        .build()?;
    let signed = part("SignedHeaders=")?.split(';').filter_map(|name| Some((name, header(request, name).ok()?)));
    let url = format!("http://{}{}", header(request, "host")?, request.uri);
    let signable = SignableRequest::new(request.method.as_str(), url, signed, SignableBody::Bytes(body))?;
    ensure!(sign(signable, &params.into())?.signature() == part("Signature=")?, "wrong signature");
    Ok((key, service))
}

fn header<'a>(request: &'a Parts, name: &str) -> Result<&'a str> {
    Ok(request.headers.get(name).with_context(|| format!("no {name}"))?.to_str()?)
}

/// Its text starts with "gate:", so that a test can see whether a reply is quoted.
fn refusal(request: &Parts, why: &anyhow::Error) -> Response {
    let body = match request.headers.contains_key("x-amz-target") {
        true => json!({"__type": "AccessDenied", "message": format!("gate: {why}")}).to_string(),
        false => {
            format!(
                "<ErrorResponse><Error><Code>AccessDenied</Code><Message>gate: {why}</Message></Error></ErrorResponse>"
            )
        }
    };
    (StatusCode::FORBIDDEN, body).into_response()
}
