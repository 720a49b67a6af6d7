export * from '../simulator/model/policy.js'
