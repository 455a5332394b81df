//! Whose credentials a pool uses, in which region, at which endpoint.

use std::{iter::successors, sync::Arc};

use aws_config::{
    BehaviorVersion, Region, SdkConfig, retry::RetryConfig, sts::AssumeRoleProvider, timeout::TimeoutConfig,
};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sqs::{
    config::{Credentials, SharedCredentialsProvider},
    error::{ConnectorError, ErrorMetadata, ProvideErrorMetadata, SdkError},
};
use http_body_util::LengthLimitError;
use tokio::sync::OnceCell;

use super::{
    bounded,
    queue::{Queue, is_aws},
};
use crate::{
    api::SqsSource,
    broker::{
        Error, ErrorKind, Result, Tenant,
        error::root_cause,
        support::{CALL_DEADLINE, Shared, address::Address, http::too_large},
    },
};

static ACCOUNTS: Shared<Identity, Account> = Shared::new();

#[derive(Clone, PartialEq)]
pub struct Identity {
    region: String,
    endpoint: Option<String>,
    /// The endpoint is an emulator, which stands for STS and CloudWatch too. One of AWS's serves SQS alone.
    endpoint_serves_all: bool,
    /// `None` is the operator's own identity.
    keys: Option<Credentials>,
    /// The role, and the namespace that assumes it.
    role: Option<(String, String)>,
}

pub struct Account {
    pub name: String,
    pub identity: Identity,
    config: OnceCell<SdkConfig>,
    sqs: OnceCell<aws_sdk_sqs::Client>,
}

impl Account {
    pub async fn open(source: &SqsSource, queues: &[Queue], tenant: &Tenant<'_>) -> Result<Arc<Self>> {
        ACCOUNTS.get_or_create(Identity::read(source, queues, tenant).await?, |identity| {
            let place =
                identity.endpoint.as_ref().map_or_else(|| format!("in {}", identity.region), |url| format!("at {url}"));
            Ok(Self {
                name: format!("SQS {place}"),
                identity: identity.clone(),
                config: OnceCell::new(),
                sqs: OnceCell::new(),
            })
        })
    }

    /// For the clients of other AWS services.
    pub async fn config(&self) -> &SdkConfig {
        self.config.get_or_init(|| Box::pin(self.identity.config())).await
    }

    pub async fn sqs(&self) -> &aws_sdk_sqs::Client {
        let connect = || async {
            let mut config = aws_sdk_sqs::config::Builder::from(self.config().await);
            if let Some(endpoint) = &self.identity.endpoint {
                config = config.endpoint_url(endpoint);
            }
            aws_sdk_sqs::Client::from_conf(config.build())
        };
        self.sqs.get_or_init(connect).await
    }

    /// `action` is the IAM action, such as `sqs:CreateQueue`.
    pub fn explain<E>(&self, error: SdkError<E>, action: &str, queue: &str) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let name = &self.name;
        let causes = || successors(Some(&error as &(dyn std::error::Error + 'static)), |error| error.source());
        if causes().any(|cause| cause.is::<LengthLimitError>()) {
            return too_large(name);
        }
        if causes().any(|cause| cause.is::<CredentialsError>()) {
            let code = causes().find_map(|cause| cause.downcast_ref::<ErrorMetadata>()?.code());
            let mut provider_causes = causes().skip_while(|cause| !cause.is::<CredentialsError>());
            let is_outage = code.is_some_and(is_transient_code)
                || provider_causes.any(|cause| {
                    cause.is::<ConnectorError>()
                        || matches!(cause.downcast_ref(), Some(CredentialsError::ProviderTimedOut(_)))
                });
            let error = self.no_credentials(code);
            return if is_outage { ErrorKind::Unreachable.because(error.message) } else { error };
        }
        let Some(status) = error.raw_response().map(|response| response.status().as_u16()) else {
            let cause = root_cause(&error);
            return ErrorKind::Unreachable
                .because(format!("cannot reach {name}: {cause}; check the region, the endpoint and the credentials"));
        };
        let code = error.code().filter(is_code).unwrap_or("no error code");
        if code.ends_with("NonExistentQueue") || code == "QueueDoesNotExist" {
            ErrorKind::QueueNotFound
                .because(format!("queue {queue} does not exist in {name}; create it, or correct source.sqs.queues"))
        } else if status >= 500 || [408, 429].contains(&status) || is_transient_code(code) {
            // Before the check for 403, which SQS also uses for throttling.
            ErrorKind::Unreachable.because(format!(
                "{name} is failing or throttling: it answered {action} on {queue} with HTTP {status} ({code})"
            ))
        } else if code.to_ascii_lowercase().starts_with("kms") {
            ErrorKind::AccessDenied.because(format!(
                "{name} cannot use the KMS key of {queue} for {action} ({code}); allow kms:Decrypt and kms:GenerateDataKey on that key, and check that it is enabled"
            ))
        } else if [401, 403].contains(&status) || code.starts_with("AccessDenied") {
            ErrorKind::AccessDenied.because(format!(
                "{name} refused {action} on {queue} ({code}); check the credentials, and that their policy allows it"
            ))
        } else {
            ErrorKind::BadReply.because(format!("{name} answered {action} on {queue} with HTTP {status} ({code})"))
        }
    }

    fn no_credentials(&self, code: Option<&str>) -> Error {
        let code = code.filter(is_code).map(|code| format!(" ({code})")).unwrap_or_default();
        let cure = match &self.identity.role {
            Some((role, namespace)) => format!(
                "check that STS can be reached, and that the trust policy of {role} allows the caller with external ID {namespace}, and sts:TagSession under Pod Identity"
            ),
            None => "check the IRSA or Pod Identity set-up of the operator's service account".into(),
        };
        ErrorKind::AccessDenied.because(format!("cannot get AWS credentials{code}; {cure}"))
    }
}

/// Only an error's code is shown: the rest of a reply may be anything.
fn is_code(code: &&str) -> bool {
    code.len() < 64 && code.chars().all(|c| c.is_ascii_alphanumeric() || c == '.')
}

fn is_transient_code(code: &str) -> bool {
    let server_errors = ["InternalError", "InternalFailure", "ServiceUnavailable", "IDPCommunicationError"];
    code.contains("Throttl") || code == "RequestLimitExceeded" || server_errors.contains(&code)
}

pub fn require_region(queues: &[Queue], region: &str) -> Result<()> {
    match queues.iter().find(|queue| queue.region.as_ref().is_some_and(|other| other != region)) {
        Some(queue) => Err(ErrorKind::InvalidSource
            .because(format!("queue {} is not in {region}; a pool's queues must all be in its region", queue.name))),
        None => Ok(()),
    }
}

impl Identity {
    async fn read(source: &SqsSource, queues: &[Queue], tenant: &Tenant<'_>) -> Result<Self> {
        let (secrets, namespace) = (tenant.secrets, tenant.secrets.namespace());
        let mut region = source.region.clone().or_else(|| queues.iter().find_map(|queue| queue.region.clone()));
        let mut endpoint = source.endpoint.clone();
        let keys = match &source.credentials_secret_ref {
            Some(secret) => {
                for key in ["AWS_REGION", "AWS_DEFAULT_REGION"] {
                    region = region.or(secrets.optional(&secret.name, key).await?);
                }
                endpoint = endpoint.or_else(|| queues.iter().find_map(|queue| queue.foreign_origin.clone()));
                Some(Credentials::new(
                    secrets.required(&secret.name, "AWS_ACCESS_KEY_ID").await?,
                    secrets.required(&secret.name, "AWS_SECRET_ACCESS_KEY").await?,
                    secrets.optional(&secret.name, "AWS_SESSION_TOKEN").await?,
                    None,
                    "Secret",
                ))
            }
            None if tenant.may_use_identity && endpoint.is_none() => None,
            None => {
                return Err(ErrorKind::AccessDenied.because(format!(
                    "the pool has no credentials; set source.sqs.credentialsSecretRef, or have the admin add {namespace} to the operator's --identity-namespaces"
                )));
            }
        };
        let own_region = || ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| std::env::var(name).ok());
        // The region becomes part of a host name.
        let is_region =
            |region: &String| !region.is_empty() && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let region = region
            .or_else(own_region)
            .filter(is_region)
            .ok_or_else(|| ErrorKind::InvalidSource.because("the region is unknown; set source.sqs.region"))?;
        require_region(queues, &region)?;
        let endpoint = endpoint
            .map(|url| Address::parse(&url, &["https", "http"], "source.sqs.endpoint", namespace))
            .transpose()?;
        Ok(Self {
            region,
            endpoint_serves_all: endpoint.as_ref().is_some_and(|address| !is_aws(address.host())),
            endpoint: endpoint.map(|address| address.url.as_str().trim_end_matches('/').into()),
            keys,
            role: source.role_arn.clone().map(|role| (role, namespace.into())),
        })
    }

    async fn config(&self) -> SdkConfig {
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .region(Region::new(self.region.clone()))
            .http_client(bounded::http_client())
            // The next poll is the retry.
            .retry_config(RetryConfig::standard().with_max_attempts(2))
            .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_DEADLINE).build());
        if let Some(keys) = &self.keys {
            loader = loader.credentials_provider(keys.clone());
        }
        if let Some(endpoint) = self.endpoint.as_ref().filter(|_| self.endpoint_serves_all) {
            loader = loader.endpoint_url(endpoint);
        }
        let config = loader.load().await;
        let Some((role, namespace)) = &self.role else { return config };
        let role = AssumeRoleProvider::builder(role)
            .session_name("workerpool-operator")
            .external_id(namespace)
            .configure(&config)
            .build()
            .await;
        config.into_builder().credentials_provider(SharedCredentialsProvider::new(role)).build()
    }
}
