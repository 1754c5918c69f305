//! Lets S3 be read with a profile, as AWS's own tools read it. object_store knows only variables and roles.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::ProfileFileRegionProvider;
use aws_sdk_sfn::config::{Credentials, ProvideCredentials};
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use tokio::sync::Mutex;

/// Credentials are renewed this long before they expire, which outlasts a request's retries.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// Takes from the profile whatever the `AWS_` variables leave open.
pub fn fill_in(mut builder: AmazonS3Builder) -> AmazonS3Builder {
    if builder.get_config_value(&AmazonS3ConfigKey::Region).is_none()
        && let Some(region) = futures::executor::block_on(ProfileFileRegionProvider::new().region())
    {
        builder = builder.with_region(region.as_ref());
    }
    if builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_none() {
        builder = builder.with_credentials(Arc::new(DefaultChain::default()));
    }
    builder
}

/// The SDK's usual search: the profile's keys, sign-on or program, and then the machine's role.
#[derive(Debug, Default)]
struct DefaultChain(Mutex<Option<Credentials>>);

#[async_trait]
impl CredentialProvider for DefaultChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let is_fresh = |known: &Credentials| known.expiry().is_none_or(|end| end > SystemTime::now() + RENEWAL_MARGIN);
        let mut known = self.0.lock().await;
        let credentials = match known.take().filter(is_fresh) {
            Some(fresh) => known.insert(fresh),
            None => known.insert(search().await?),
        };
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().into(),
            secret_key: credentials.secret_access_key().into(),
            token: credentials.session_token().map(String::from),
        }))
    }
}

async fn search() -> object_store::Result<Credentials> {
    let chain = aws_config::default_provider::credentials::default_provider().await;
    chain.provide_credentials().await.map_err(|error| {
        let cause = error.source().unwrap_or(&error);
        let message = format!("there are no AWS credentials; a public bucket needs AWS_SKIP_SIGNATURE=true: {cause}");
        object_store::Error::Generic { store: "S3", source: message.into() }
    })
}
