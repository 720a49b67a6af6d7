export { hasAgeKey, ownBundle } from '../config/partner-cards.js'
