terraform {
  required_version = ">= 1.9"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.46"
    }
  }
}

provider "aws" {}

data "aws_partition" "current" {}

locals {
  name      = "${var.name}-${var.environment}"
  partition = data.aws_partition.current.partition
}

# The Data API's own Terraform reads this.
resource "aws_ssm_parameter" "contract" {
  name = "/infra/${var.environment}/${var.contract_name}/contract"
  type = "String"
  value = jsonencode({
    raster_analysis_state_machine_arn = aws_sfn_state_machine.list.arn
    raster_analysis_lambda_arn        = aws_lambda_function.handler["geometry"].arn
    raster_analysis_lambda_name       = aws_lambda_function.handler["geometry"].function_name
  })
}

output "lambda_name" {
  description = "For the Data API's RASTER_ANALYSIS_LAMBDA_NAME"
  value       = aws_lambda_function.handler["geometry"].function_name
}

output "state_machine_arn" {
  description = "For the Data API's RASTER_ANALYSIS_STATE_MACHINE_ARN"
  value       = aws_sfn_state_machine.list.arn
}

output "bucket" {
  description = "Where results are written"
  value       = aws_s3_bucket.results.bucket
}
