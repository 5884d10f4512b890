//! IAM authentication for Amazon MSK. The token is a presigned `kafka-cluster:Connect` URL in base64.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use catchment_broker::Result;
use catchment_http::{ClientSettings, Token, describe_request_error, get_remaining_lifetime, run_blocking};
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider, ECSCredentialProvider,
    EMPTY_STRING_SHA256, PayloadHash, RequestSigner,
};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, OsEnv, ProvideCredential, SignRequest};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use reqsign_http_send_reqwest::ReqwestHttpSend;

use super::properties::{Properties, describe_invalid_property};
use crate::retry::REQUEST_TIMEOUT;

pub const MECHANISM: &str = "AWS_MSK_IAM";
pub const REGION_KEY: &str = "aws.region";

/// The lifetime that AWS's own signers give a token.
const TOKEN_LIFETIME: Duration = Duration::from_secs(900);
/// Outside EC2 the metadata service does not respond, and that must not use up [`REQUEST_TIMEOUT`].
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct MskSigner {
    region: Arc<str>,
}

impl MskSigner {
    pub fn take_from(properties: &mut Properties) -> Result<Self> {
        let variables = ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| std::env::var(name).ok());
        let region = [properties.remove(REGION_KEY)].into_iter().chain(variables).flatten().find(|it| !it.is_empty());
        let is_region = |text: &String| text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let region = region.filter(is_region).ok_or_else(|| {
            describe_invalid_property(format_args!(
                "{MECHANISM} needs the cluster's region, such as eu-west-1, in {REGION_KEY} or AWS_REGION"
            ))
        })?;
        Ok(Self { region: region.into() })
    }

    /// Loads the credentials anew, since temporary ones are rotated.
    pub fn create_token(&self) -> std::result::Result<Token, String> {
        catchment_http::install_crypto_provider();
        let client = ClientSettings::default().build_client(|builder| builder.connect_timeout(CONNECT_TIMEOUT));
        let context = Context::new()
            .with_env(OsEnv)
            .with_crypto(RustCryptoProvider::new())
            .with_file_read(TokioFileRead)
            .with_http_send(ReqwestHttpSend::new(client.map_err(describe_request_error)?));
        let region = Arc::clone(&self.region);
        run_blocking(
            async move { sign_token(&context, &load_credential(&context).await?, &region).await },
            REQUEST_TIMEOUT,
        )
    }
}

/// The default chain hides the failure of a pod's or task's role, and goes on to the instance's, which is another
/// identity. So where the environment names such a role, the instance's is never used.
async fn load_credential(context: &Context) -> std::result::Result<Credential, String> {
    let has_variable = |name: &str| context.env_var(name).is_some_and(|value| !value.is_empty());
    let has_web_identity = has_variable("AWS_WEB_IDENTITY_TOKEN_FILE");
    let has_container =
        has_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI") || has_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    let chain = DefaultCredentialProvider::builder();
    let chain = if has_web_identity || has_container { chain.no_imds() } else { chain };
    let result = match chain.build().provide_credential(context).await {
        Ok(None) if has_web_identity => {
            AssumeRoleWithWebIdentityCredentialProvider::default().provide_credential(context).await
        }
        Ok(None) if has_container => ECSCredentialProvider::default().provide_credential(context).await,
        result => result,
    };
    result.map_err(|error| error.to_string())?.ok_or_else(|| {
        "none were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, set AWS_PROFILE, or give the pod, task or \
         instance an IAM role"
            .to_owned()
    })
}

async fn sign_token(context: &Context, credential: &Credential, region: &str) -> std::result::Result<Token, String> {
    let now = Timestamp::now();
    // A signature is valid no longer than its credentials.
    let remaining = credential.expires_in.map(|expiry| get_remaining_lifetime((expiry.as_second() - 1) * 1000));
    let lifetime_seconds = remaining.unwrap_or(TOKEN_LIFETIME).min(TOKEN_LIFETIME).as_secs();
    if lifetime_seconds == 0 {
        return Err("they have expired".to_owned());
    }
    let request = http::Request::get(format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"));
    let (mut parts, ()) = request.body(()).map_err(|error| error.to_string())?.into_parts();
    parts.extensions.insert(PayloadHash::new(EMPTY_STRING_SHA256).expect("the constant is a valid hash"));
    let signer = RequestSigner::new("kafka-cluster", region).with_time(now);
    let lifetime = Some(Duration::from_secs(lifetime_seconds));
    signer.sign_request(context, &mut parts, Some(credential), lifetime).await.map_err(|error| error.to_string())?;
    // As in AWS's own signers, this parameter is not signed.
    let url = format!("{}&User-Agent=catchment%2F{}", parts.uri, env!("CARGO_PKG_VERSION"));
    Ok(Token {
        value: BASE64_URL_SAFE_NO_PAD.encode(url),
        expires_ms: (now.as_second() + lifetime_seconds as i64) * 1000,
    })
}
